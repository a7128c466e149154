/* SPDX-License-Identifier: BSD-3-Clause */
#include "volume.h"

#include "bdev.h"
#include "io.h"
#include "spdk/env.h"
#include "spdk/string.h"
#include "spdk/util.h"

#define PAUSE_POLL_US 50
#define PAUSE_PATIENCE_S 10

static const struct pvfs_frontend *frontend;

void pvfs_set_frontend(const struct pvfs_frontend *new_frontend)
{
	frontend = new_frontend;
}

void pvfs_frontend_detached(struct pvfs_volume *volume)
{
	volume->port = NULL;
}

const struct pvfs_volume_info *pvfs_volume_info(const struct pvfs_volume *volume)
{
	return &volume->info;
}

void volume_serial(const struct spdk_uuid *uuid, char serial[PVFS_SERIAL_LENGTH + 1])
{
	char text[SPDK_UUID_STRING_LEN];

	spdk_uuid_fmt_lower(text, sizeof(text), uuid);
	/* The first 15 digits of xxxxxxxx-xxxx-xxxx. */
	snprintf(serial, PVFS_SERIAL_LENGTH + 1, "pvfs-%.8s%.4s%.3s", text, text + 9, text + 14);
}

uint32_t volume_default_block_size(const struct drive_traits *traits)
{
	return traits->block_size == 512 ? 512 : 4096;
}

static void describe_drive(struct pvfs_volume_info *info, const struct drive_traits *traits)
{
	uint32_t physical = traits->physical_block_size;

	info->physical_block_size = spdk_u32_is_pow2(physical) ?
					    spdk_max(info->block_size, physical) :
					    info->block_size;
	info->needs_dma = traits->needs_dma;
	info->max_threads = traits->pci.present ? traits->pci.queues : UINT32_MAX;
	info->numa_node = traits->pci.present ? traits->pci.numa_node : SPDK_ENV_NUMA_ID_ANY;
}

static int fill_info(struct pvfs_volume *volume, const struct volume_options *options,
		     struct pvfs_error *error)
{
	const struct pvfs_device *device = &volume->own_device;
	const struct volume_in_pool *in_pool = options->in_pool;
	uint32_t block_size = options->block_size ?: volume_default_block_size(volume->traits);
	struct pvfs_volume_info *info = &volume->info;

	if (!in_pool && block_size < device->block_size)
		return pvfs_fail(
			error, -EINVAL,
			"'block_size' %u is below the %u-byte blocks of bdev '%s': only a pool can give that",
			block_size, device->block_size, device->bdev->name);
	info->size = in_pool ? in_pool->size : device->size / block_size * block_size;
	if (info->size == 0)
		return pvfs_fail(error, -EINVAL, "bdev '%s' is smaller than one block",
				 volume->traits->bdev);

	snprintf(info->name, sizeof(info->name), "%s", options->name);
	volume_serial(&options->uuid, info->serial);
	info->vm = options->vm;
	info->counters = options->counters;
	info->block_size = block_size;
	info->read_only = options->read_only;
	info->can_discard = (in_pool || device->can_discard) && !options->read_only;
	describe_drive(info, volume->traits);
	info->disk_sequence = in_pool ? in_pool->disk_sequence : device_disk_sequence(device);
	info->remote = device->lease != NULL;
	return 0;
}

static void follow_growth(void *context)
{
	struct pvfs_volume *volume = context;
	uint64_t size = spdk_bdev_get_num_blocks(volume->own_device.bdev)
			<< volume->own_device.block_shift;

	size -= size % volume->info.block_size;
	if (size > volume->info.size)
		volume_grown(volume, size);
}

void pvfs_take_lease(struct pvfs_volume *volume, bool returning)
{
	struct lease *lease = volume->own_device.lease;

	lease->look_at_size = follow_growth;
	lease->context = volume;
	lease_want(lease, returning);
}

void pvfs_expect_last_host(struct pvfs_volume *volume, uint16_t tag)
{
	volume->own_device.lease->claim = (struct lease_claim){ .follows = tag };
}

uint16_t pvfs_last_host(const struct pvfs_volume *volume)
{
	return volume->own_device.lease ? lease_last_host(volume->own_device.lease) : 0;
}

void pvfs_let_go(struct pvfs_volume *volume)
{
	lease_let_go(volume->own_device.lease);
}

void pvfs_deny_lease(struct pvfs_volume *volume, const char *why)
{
	lease_deny(volume->own_device.lease, why);
}

bool pvfs_lease_is_denied(const struct pvfs_volume *volume)
{
	return volume->own_device.lease && volume->own_device.lease->state == LEASE_DENIED;
}

bool pvfs_awaits_lease(const struct pvfs_volume *volume)
{
	return volume->own_device.lease && volume->own_device.lease->state == LEASE_TAKING;
}

bool pvfs_drive_is_gone(const struct pvfs_volume *volume)
{
	return volume->traits->pci.present && *volume->traits->is_gone;
}

/* So the volume has one serial on all hosts. */
void volume_remote_uuid(const struct spdk_bdev *base, struct spdk_uuid *uuid)
{
	struct spdk_uuid space = base->uuid;

	spdk_uuid_generate_sha1(uuid, &space, "pvfs", strlen("pvfs"));
}

static int check_remote(const struct pvfs_volume *volume, struct pvfs_error *error)
{
	struct spdk_uuid uuid;

	if (!volume->own_device.lease)
		return 0;
	volume_remote_uuid(volume->own_device.bdev, &uuid);
	if (spdk_uuid_compare(&uuid, &volume->bdev.uuid))
		return pvfs_fail(error, -EXDEV, "bdev '%s' is not the disk that has this UUID",
				 volume->own_device.bdev->name);
	return frontend ? 0 : pvfs_fail(error, -ENOTSUP, "only pvfsd serves remote volumes");
}

static void channels_gone(void *io_device)
{
	waiter_done(&((struct pvfs_volume *)io_device)->unregistered, 0);
}

static void dismantle(struct pvfs_volume *volume)
{
	spdk_io_device_unregister(volume, channels_gone);
	waiter_wait(&volume->unregistered);
	dispatcher_close(&volume->dispatcher);
	if (volume->traits == &volume->own_traits)
		device_close(&volume->own_device);
	free(volume);
}

static int assemble(struct pvfs_volume *volume, const struct volume_options *options,
		    struct pvfs_error *error)
{
	struct layer *below =
		options->in_pool ? options->in_pool->layer : &volume->own_device.layer;

	if (check_remote(volume, error) || fill_info(volume, options, error))
		return error->code;
	if (dispatcher_open(&volume->dispatcher, below, options->drive ?: volume->traits->drive,
			    options->tenant, options->counters, error))
		return error->code;

	int rc = volume_register_bdev(volume);

	if (rc)
		return pvfs_fail(error, rc, "cannot register bdev '%s': %s", options->name,
				 spdk_strerror(-rc));
	return 0;
}

struct pvfs_volume *volume_open(const struct volume_options *options, struct pvfs_error *error)
{
	struct pvfs_volume *volume = calloc(1, sizeof(*volume));

	if (!volume) {
		pvfs_fail(error, -ENOMEM, "out of memory");
		return NULL;
	}
	volume->bdev.uuid = options->uuid;
	volume->is_held = options->in_pool ? options->in_pool->is_held : NULL;
	volume->traits = options->in_pool ? options->in_pool->traits : &volume->own_traits;
	if (!options->in_pool && device_open(&volume->own_device, &options->base, error)) {
		free(volume);
		return NULL;
	}
	if (!options->in_pool)
		volume->own_traits = device_traits(&volume->own_device);
	spdk_io_device_register(volume, volume_channel_create, volume_channel_destroy,
				sizeof(struct volume_channel), options->name);
	if (assemble(volume, options, error)) {
		dismantle(volume);
		return NULL;
	}

	volume->port = frontend ? frontend->attach(volume, error) : NULL;
	if (frontend && !volume->port) {
		volume_close(volume);
		return NULL;
	}
	return volume;
}

void volume_close(struct pvfs_volume *volume)
{
	spdk_bdev_unregister(&volume->bdev, waiter_done, &volume->unregistered);
	waiter_wait(&volume->unregistered);
	dismantle(volume);
}

void volume_grown(struct pvfs_volume *volume, uint64_t size)
{
	volume->info.size = size;
	spdk_bdev_notify_blockcnt_change(&volume->bdev, size / volume->info.block_size);
}

bool volumes_have_sockets(void)
{
	return frontend && frontend->pause;
}

int volume_check_movable(const struct pvfs_volume *volume, struct pvfs_error *error)
{
	if (frontend || !volume->channels)
		return 0;
	return pvfs_fail(error, -EBUSY,
			 "volume '%s' is in use as a bdev, which a move would remove",
			 volume->info.name);
}

int volume_pause(struct pvfs_volume *volume, struct pvfs_error *error)
{
	uint64_t give_up_at = spdk_get_ticks() + PAUSE_PATIENCE_S * spdk_get_ticks_hz();

	while (volume->port && !(frontend->pause(volume->port) && !volume->channels)) {
		if (spdk_get_ticks() > give_up_at) {
			frontend->resume(volume->port);
			return pvfs_fail(
				error, -EBUSY,
				"volume '%s' has not come to rest in %d s: its client or its drive hangs",
				volume->info.name, PAUSE_PATIENCE_S);
		}
		fiber_sleep(PAUSE_POLL_US);
	}
	return volume->port ? 0 : pvfs_fail(error, -ESHUTDOWN, "the daemon is stopping");
}

void volume_rebase(struct pvfs_volume *volume, const struct volume_in_pool *in_pool,
		   const struct dispatcher *dispatcher)
{
	struct dispatcher old = volume->dispatcher;

	volume->dispatcher = *dispatcher;
	volume->traits = in_pool->traits;
	volume->is_held = in_pool->is_held;
	volume->info.disk_sequence = in_pool->disk_sequence;
	describe_drive(&volume->info, volume->traits);
	dispatcher_close(&old);
}

void volume_resume(struct pvfs_volume *volume)
{
	if (volume->port)
		frontend->resume(volume->port);
}

bool volume_in_use(const struct pvfs_volume *volume)
{
	return volume && volume->port && frontend->in_use(volume->port);
}

int volume_allow(const struct pvfs_volume *volume, const struct pvfs_grant *grant,
		 struct pvfs_error *error)
{
	return volume && volume->port ? frontend->allow(volume->port, grant, error) : 0;
}

void volume_describe(const struct pvfs_volume *volume, struct spdk_json_write_ctx *w)
{
	drive_traits_describe(volume->traits, w);
	spdk_json_write_named_string(w, "scheduled_on", flow_drive_name(volume->dispatcher.flow));
	spdk_json_write_named_uint64(w, "bound", flow_bound(volume->dispatcher.flow));

	const struct lease *lease = volume->own_device.lease;

	if (lease) {
		spdk_json_write_named_string(w, "remote", lease->ops->kind);
		spdk_json_write_named_string(w, "lease", lease_state_name(lease));
		if (lease->state == LEASE_TAKING || lease->state == LEASE_DENIED)
			spdk_json_write_named_string(w, "lease_reason", lease->why.text);
	}
	if (volume->port)
		frontend->describe(volume->port, w);
}
