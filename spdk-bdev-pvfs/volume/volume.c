/* SPDX-License-Identifier: BSD-3-Clause */
/* Making, listing and deleting volumes. */
#include "volume.h"

#include "spdk/log.h"
#include "spdk/string.h"
#include "spdk/util.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static TAILQ_HEAD(, pvfs_volume) volumes = TAILQ_HEAD_INITIALIZER(volumes);
static unsigned int volume_count;
static const struct pvfs_frontend *frontend;

/* A deletion under way, and what to say when it ends. */
struct removal {
	volume_done_fn done;
	void *context;
	struct pvfs_error error;
};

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

struct pvfs_volume *volume_next(const struct pvfs_volume *previous)
{
	return previous ? TAILQ_NEXT(previous, link) : TAILQ_FIRST(&volumes);
}

struct pvfs_volume *volume_find(const char *name)
{
	struct pvfs_volume *volume;

	TAILQ_FOREACH(volume, &volumes, link) {
		if (strcmp(volume->info.name, name) == 0)
			break;
	}
	return volume;
}

static int check_options(const struct volume_options *options, struct pvfs_error *error)
{
	const char *name = options->name;
	size_t length = strlen(name);

	/* The name becomes a file name, and an argument on command lines. */
	if (length == 0 || length > PVFS_NAME_MAX || !strchr(ALPHANUMERIC, name[0]) ||
	    strspn(name, ALPHANUMERIC "._-") != length)
		return pvfs_fail(
			error, -EINVAL,
			"'name' must be 1 to %d letters, digits, '.', '_' or '-', and begin "
			"with a letter or digit",
			PVFS_NAME_MAX);
	if (volume_find(name) || spdk_bdev_get_by_name(name))
		return pvfs_fail(error, -EEXIST, "a bdev named '%s' already exists", name);
	if (volume_count == PVFS_MAX_VOLUMES)
		return pvfs_fail(error, -ENOSPC, "there are already %d volumes, which is the limit",
				 PVFS_MAX_VOLUMES);
	return 0;
}

static int set_geometry(struct pvfs_volume *volume, uint32_t block_size, struct pvfs_error *error)
{
	const struct pvfs_device *device = &volume->device;
	struct pvfs_volume_info *info = &volume->info;
	uint32_t physical = spdk_bdev_get_physical_block_size(device->bdev);

	if (block_size == 0)
		block_size = device->block_size == 512 ? 512 : 4096;
	if (block_size < device->block_size)
		return pvfs_fail(error, -EINVAL,
				 "'block_size' %u is below the %u-byte blocks of bdev '%s'",
				 block_size, device->block_size, device->bdev->name);

	info->block_size = block_size;
	info->physical_block_size =
		spdk_u32_is_pow2(physical) ? spdk_max(block_size, physical) : block_size;
	info->size = (device->bdev->blockcnt << device->block_shift) / block_size * block_size;
	if (info->size == 0)
		return pvfs_fail(error, -EINVAL, "bdev '%s' is smaller than one block",
				 device->bdev->name);
	return 0;
}

static int set_identity(struct pvfs_volume *volume, const struct volume_options *options,
			struct pvfs_error *error)
{
	struct spdk_uuid *uuid = &volume->bdev.uuid;
	char text[SPDK_UUID_STRING_LEN];
	const struct pvfs_volume *other;

	*uuid = options->uuid;
	if (spdk_uuid_is_null(uuid))
		spdk_uuid_generate(uuid);
	spdk_uuid_fmt_lower(text, sizeof(text), uuid);
	/* The first 15 digits of xxxxxxxx-xxxx-xxxx. */
	snprintf(volume->info.serial, sizeof(volume->info.serial), "pvfs-%.8s%.4s%.3s", text,
		 text + 9, text + 14);
	memcpy(volume->info.name, options->name, strlen(options->name));

	if (spdk_bdev_get_by_name(text))
		return pvfs_fail(error, -EEXIST, "a bdev with 'uuid' %s already exists", text);
	TAILQ_FOREACH(other, &volumes, link) {
		if (strcmp(other->info.serial, volume->info.serial) == 0)
			return pvfs_fail(error, -EEXIST, "'uuid' gives the serial of volume '%s'",
					 other->info.name);
	}
	return 0;
}

static void on_base_event(enum spdk_bdev_event_type type, struct spdk_bdev *base, void *context)
{
	struct pvfs_volume *volume = context;

	if (type == SPDK_BDEV_EVENT_REMOVE && volume_find(volume->info.name) == volume) {
		SPDK_WARNLOG("volume %s goes with its base %s\n", volume->info.name, base->name);
		spdk_bdev_unregister(&volume->bdev, NULL, NULL);
	}
}

static struct pvfs_volume *assemble(const struct volume_options *options, struct pvfs_error *error)
{
	struct pvfs_volume *volume = calloc(1, sizeof(*volume));
	struct device_options base = {
		.bdev_name = options->base_bdev,
		.read_only = options->read_only,
		.claimant = &pvfs_module,
		.on_event = on_base_event,
		.event_context = volume,
	};

	if (!volume) {
		pvfs_fail(error, -ENOMEM, "out of memory");
		return NULL;
	}
	volume->vm = vm_get(options->vm, error);
	if (!volume->vm)
		goto free_volume;
	if (set_identity(volume, options, error) || device_open(&volume->device, &base, error))
		goto put_vm;
	if (set_geometry(volume, options->block_size, error))
		goto close_device;

	volume->info.vm = volume->vm->name;
	volume->info.read_only = options->read_only;
	volume->info.can_discard = volume->device.can_discard && !options->read_only;
	volume->info.needs_dma = volume->device.needs_dma;

	spdk_io_device_register(volume, volume_channel_create, volume_channel_destroy,
				sizeof(struct volume_channel), options->name);
	int rc = volume_register_bdev(volume);

	if (rc == 0) {
		TAILQ_INSERT_TAIL(&volumes, volume, link);
		volume_count++;
		return volume;
	}
	pvfs_fail(error, rc, "cannot register bdev '%s': %s", options->name, spdk_strerror(-rc));
	spdk_io_device_unregister(volume, NULL);
close_device:
	device_close(&volume->device);
put_vm:
	vm_put(volume->vm);
free_volume:
	free(volume);
	return NULL;
}

static void disassemble(void *io_device)
{
	struct pvfs_volume *volume = io_device;

	device_close(&volume->device);
	vm_put(volume->vm);
	spdk_bdev_destruct_done(&volume->bdev, 0);
	free(volume);
}

void volume_destruct(struct pvfs_volume *volume)
{
	TAILQ_REMOVE(&volumes, volume, link);
	volume_count--;
	spdk_io_device_unregister(volume, disassemble);
}

static void removed(void *context, int rc)
{
	struct removal *removal = context;

	if (rc && !removal->error.code)
		pvfs_fail(&removal->error, rc, "the volume is already being deleted");
	removal->done(removal->context, NULL, removal->error.code ? &removal->error : NULL);
	free(removal);
}

/* Answers only when the name and the base are free again. */
static void remove_volume(struct pvfs_volume *volume, struct removal outcome)
{
	struct removal *removal = malloc(sizeof(*removal));

	if (!removal) {
		pvfs_fail(&outcome.error, -ENOMEM, "out of memory");
		outcome.done(outcome.context, NULL, &outcome.error);
		return;
	}
	*removal = outcome;
	spdk_bdev_unregister(&volume->bdev, removed, removal);
}

void volume_create(const struct volume_options *options, volume_done_fn done, void *context)
{
	struct pvfs_error error;
	struct pvfs_volume *volume =
		check_options(options, &error) ? NULL : assemble(options, &error);

	if (!volume) {
		done(context, NULL, &error);
		return;
	}
	if (frontend) {
		volume->port = frontend->attach(volume, &error);
		if (!volume->port) {
			remove_volume(volume, (struct removal){ done, context, error });
			return;
		}
	}
	vm_set_policy(volume->vm, &options->policy);
	done(context, volume, NULL);
}

void volume_delete(const char *name, volume_done_fn done, void *context)
{
	struct pvfs_volume *volume = volume_find(name);
	struct pvfs_error error;

	if (!volume) {
		pvfs_fail(&error, -ENODEV, "there is no volume '%s'", name);
	} else if (volume->port && frontend->in_use(volume->port)) {
		pvfs_fail(&error, -EBUSY, "volume '%s' is attached: detach it from its VM first",
			  name);
	} else {
		remove_volume(volume, (struct removal){ .done = done, .context = context });
		return;
	}
	done(context, NULL, &error);
}

void volume_write_options(const struct pvfs_volume *volume, struct spdk_json_write_ctx *w)
{
	spdk_json_write_named_string(w, "name", volume->info.name);
	spdk_json_write_named_string(w, "vm", volume->vm->name);
	spdk_json_write_named_string(w, "base_bdev", volume->device.bdev->name);
	spdk_json_write_named_string(w, "priority", vm_priority_name(volume->vm->policy.priority));
	spdk_json_write_named_uint32(w, "weight", volume->vm->policy.weight);
	spdk_json_write_named_uint32(w, "block_size", volume->info.block_size);
	spdk_json_write_named_bool(w, "read_only", volume->info.read_only);
	spdk_json_write_named_uuid(w, "uuid", &volume->bdev.uuid);
}

void volume_describe(const struct pvfs_volume *volume, struct spdk_json_write_ctx *w)
{
	spdk_json_write_object_begin(w);
	volume_write_options(volume, w);
	spdk_json_write_named_string(w, "serial", volume->info.serial);
	spdk_json_write_named_uint64(w, "size_bytes", volume->info.size);
	spdk_json_write_named_string(w, "flush", device_flush_method(&volume->device));
	if (volume->port)
		frontend->describe(volume->port, w);
	spdk_json_write_object_end(w);
}
