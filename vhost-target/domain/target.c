/* SPDX-License-Identifier: BSD-3-Clause */
#include "target.h"

#include "fiber.h"
#include "nvmf_compat.h"
#include "pace.h"
#include "pvfs/volume.h"
#include "spdk/config.h"
#include "spdk/string.h"

/* Of each kind. The rest of SPDK's pools is shared by the cores. */
#define BUFFERS_KEPT_PER_CORE 64

struct lane {
	struct spdk_thread *thread;
	struct spdk_nvmf_poll_group *group;
	struct pace pace;
};

static struct spdk_nvmf_tgt *target;
static const struct spdk_nvme_transport_id *listening;
static struct lane lanes[SPDK_CONFIG_MAX_LCORES];
static unsigned int lane_count, sleep_ms;
static struct waiter step;

static void step_done(void *unused)
{
	waiter_done(&step, 0);
}

static void start_lane(void *argument)
{
	struct lane *lane = argument;

	lane->group = spdk_nvmf_poll_group_create(target);
	pace_start(&lane->pace, sleep_ms);
	spdk_thread_send_msg(spdk_thread_get_app_thread(), step_done, NULL);
}

static void lane_stopped(void *argument, int status)
{
	struct lane *lane = argument;

	pace_stop(&lane->pace);
	if (!spdk_thread_is_app_thread(NULL))
		spdk_thread_exit(lane->thread);
	spdk_thread_send_msg(spdk_thread_get_app_thread(), step_done, NULL);
}

static void stop_lane(void *argument)
{
	struct lane *lane = argument;

	if (lane->group)
		spdk_nvmf_poll_group_destroy(lane->group, lane_stopped, lane);
	else
		lane_stopped(lane, 0);
}

/* The application thread serves its own core. */
static int add_lane(uint32_t core)
{
	struct lane *lane = &lanes[lane_count];
	struct spdk_cpuset mask = { 0 };
	char name[32];

	spdk_cpuset_set_cpu(&mask, core, true);
	snprintf(name, sizeof(name), "pvfs_%u", core);
	lane->thread = core == spdk_env_get_current_core() ? spdk_get_thread() :
							     spdk_thread_create(name, &mask);
	if (!lane->thread)
		return -ENOMEM;
	lane_count++;
	spdk_thread_send_msg(lane->thread, start_lane, lane);
	waiter_wait(&step);
	return lane->group ? 0 : -ENOMEM;
}

static int add_transport(void)
{
	struct spdk_nvmf_transport_opts options;

	if (!spdk_nvmf_transport_opts_init("TCP", &options, sizeof(options)))
		return -ENOTSUP;
	compat_set_buffer_caches(&options, BUFFERS_KEPT_PER_CORE);
	options.num_shared_buffers = BUFFERS_KEPT_PER_CORE * lane_count;
	/* SPDK checks no reservation for Copy, or for a command that it passes on. */
	options.oncs.nvmcpys = 0;
	options.disable_command_passthru = true;
	/* It would only imitate these. */
	options.oncs.nvmcmps = 0;
	options.fuses.fcws = 0;

	struct spdk_nvmf_transport *transport = spdk_nvmf_transport_create("TCP", &options);

	if (!transport)
		return -ENOMEM;
	spdk_nvmf_tgt_add_transport(target, transport, waiter_done, &step);
	return waiter_wait(&step);
}

int target_open(const struct spdk_nvme_transport_id *address, unsigned int sleep_after_ms,
		struct pvfs_error *error)
{
	struct spdk_nvmf_target_opts options = {
		.size = sizeof(options),
		.name = "pvfs",
		.max_subsystems = PVFS_MAX_VOLUMES,
		.dhchap_digests = 1U << SPDK_NVMF_DHCHAP_HASH_SHA256 |
				  1U << SPDK_NVMF_DHCHAP_HASH_SHA384 |
				  1U << SPDK_NVMF_DHCHAP_HASH_SHA512,
		/* SPDK chooses the largest, and both sides compute in it on a reactor. */
		.dhchap_dhgroups = 1U << SPDK_NVMF_DHCHAP_DHGROUP_2048,
	};
	struct spdk_nvmf_listen_opts listen_options;
	uint32_t core;

	sleep_ms = sleep_after_ms;
	target = spdk_nvmf_tgt_create(&options);

	int rc = target ? 0 : -ENOMEM;

	SPDK_ENV_FOREACH_CORE(core)
		rc = rc ?: add_lane(core);
	rc = rc ?: add_transport();
	if (rc)
		return pvfs_fail(error, rc, "cannot start the NVMe/TCP target: %s",
				 spdk_strerror(-rc));

	spdk_nvmf_listen_opts_init(&listen_options, sizeof(listen_options));
	if (spdk_nvmf_tgt_listen_ext(target, address, &listen_options))
		return pvfs_fail(
			error, -EADDRNOTAVAIL,
			"--listen: cannot listen at %s port %s: it is in use, or no address of this host",
			address->traddr, address->trsvcid);
	listening = address;
	return 0;
}

void target_close(void)
{
	if (listening)
		spdk_nvmf_tgt_stop_listen(target, listening);
	listening = NULL;
	while (lane_count) {
		struct lane *lane = &lanes[--lane_count];

		spdk_thread_send_msg(lane->thread, stop_lane, lane);
		waiter_wait(&step);
	}
	if (target) {
		spdk_nvmf_tgt_destroy(target, waiter_done, &step);
		waiter_wait(&step);
	}
	target = NULL;
}

struct spdk_nvmf_subsystem *target_add_subsystem(const char *nqn)
{
	struct spdk_nvmf_subsystem *subsystem =
		listening ? spdk_nvmf_subsystem_create(target, nqn, SPDK_NVMF_SUBTYPE_NVME, 1) :
			    NULL;
	struct waiter added = { 0 };

	if (!subsystem)
		return NULL;
	spdk_nvmf_subsystem_add_listener(subsystem, listening, waiter_done, &added);
	if (waiter_wait(&added) == 0)
		return subsystem;
	spdk_nvmf_subsystem_destroy(subsystem, NULL, NULL);
	return NULL;
}

/* Ceph's fork of SPDK calls this for each namespace. Its own would link in the RBD module. */
void spdk_try_rbd_reservation_ops_set(struct spdk_bdev *bdev);
void spdk_try_rbd_reservation_ops_set(struct spdk_bdev *bdev)
{
}
