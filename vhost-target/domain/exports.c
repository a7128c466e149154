/* SPDX-License-Identifier: BSD-3-Clause */
#include "exports.h"

#include "daemon.h"
#include "leftovers.h"
#include "spdk/log.h"
#include "spdk/string.h"
#include "target.h"

#define TEND_EVERY_US 500000

struct export
{
	struct subsystem subsystem;
	struct pvfs_volume *volume;
	const struct pvfs_volume_info *info;
	struct spdk_bdev_desc *desc;
	bool unsaved, leaving;
	TAILQ_ENTRY(export) link;
};

struct fiber_lock exports_lock;

static TAILQ_HEAD(, export) exports = TAILQ_HEAD_INITIALIZER(exports);
static const struct spdk_nvme_transport_id *listen_address;
static unsigned int sleep_ms;
static spdk_msg_fn when_stopped; /* set once we are stopping */
static struct waiter work;
static bool tending;

struct subsystem *exports_find(const char *volume)
{
	struct export *export;

	TAILQ_FOREACH(export, &exports, link) {
		if (export->subsystem.nvmf && strcmp(export->info->name, volume) == 0)
			return &export->subsystem;
	}
	return NULL;
}

static void close_export(struct export *export)
{
	struct waiter unregistered = { 0 };

	subsystem_close(&export->subsystem);
	spdk_bdev_unregister(&export->subsystem.ns.bdev, waiter_done, &unregistered);
	waiter_wait(&unregistered);
	export->info->counters->connected = false;
	TAILQ_REMOVE(&exports, export, link);
	pvfs_frontend_detached(export->volume);
	spdk_bdev_close(export->desc);
	free(export);
}

static void on_bdev_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *context)
{
	struct export *export = context;

	if (type == SPDK_BDEV_EVENT_REMOVE) {
		export->leaving = true;
		waiter_done(&work, 0);
	}
	if (type == SPDK_BDEV_EVENT_RESIZE && !export->leaving)
		spdk_bdev_notify_blockcnt_change(&export->subsystem.ns.bdev, bdev->blockcnt);
}

static void on_unsaved(struct subsystem *subsystem)
{
	SPDK_CONTAINEROF(subsystem, struct export, subsystem)->unsaved = true;
	waiter_done(&work, 0);
}

static int hold_volume(struct export *export)
{
	int rc =
		spdk_bdev_open_ext(export->info->name, false, on_bdev_event, export, &export->desc);

	if (rc)
		return rc;

	const struct spdk_bdev *bdev = spdk_bdev_desc_get_bdev(export->desc);

	export->subsystem.uuid = bdev->uuid;
	rc = spdk_bdev_module_claim_bdev_desc(export->desc, SPDK_BDEV_CLAIM_READ_MANY_WRITE_ONE,
					      NULL, &namespace_module);
	if (!rc)
		rc = namespace_register(&export->subsystem.ns, export->volume, bdev);
	if (rc)
		spdk_bdev_close(export->desc);
	return rc;
}

static struct export *open_export(struct pvfs_volume *volume, struct pvfs_error *error)
{
	struct export *export = calloc(1, sizeof(*export));
	int rc = -ENOMEM;

	if (export) {
		export->volume = volume;
		export->info = pvfs_volume_info(volume);
		export->subsystem.on_unsaved = on_unsaved;
		rc = hold_volume(export);
	}
	if (rc) {
		pvfs_fail(error, rc, "cannot export it: %s", spdk_strerror(-rc));
		free(export);
		return NULL;
	}
	TAILQ_INSERT_TAIL(&exports, export, link);
	if (subsystem_open(&export->subsystem, error) == 0)
		return export;
	close_export(export);
	return NULL;
}

/* The module calls this on a fiber. */
static void *attach(struct pvfs_volume *volume, struct pvfs_error *error)
{
	struct export *export = NULL;

	fiber_lock(&exports_lock);
	if (when_stopped)
		pvfs_fail(error, -ESHUTDOWN, "pvfsd is stopping");
	else
		export = open_export(volume, error);
	fiber_unlock(&exports_lock);
	return export;
}

static bool in_use(void *export)
{
	return subsystem_connections(&((struct export *)export)->subsystem, NULL);
}

static void describe(void *context, struct spdk_json_write_ctx *w)
{
	const struct pvfs_volume_info *info = ((struct export *)context)->info;
	struct pvfs_totals totals;

	pvfs_counters_total(info->counters, &totals);
	/* What a client connects to. */
	spdk_json_write_named_string_fmt(w, "socket", NQN_PREFIX "%s", info->name);
	spdk_json_write_named_bool(w, "connected", in_use(context));
	spdk_json_write_named_object_begin(w, "requests");
	for (enum pvfs_op op = 0; op < PVFS_OP_COUNT; op++)
		spdk_json_write_named_uint64(w, pvfs_op_name(op), totals.started[op]);
	spdk_json_write_object_end(w);
	spdk_json_write_named_uint64(w, "errors", totals.errors);
}

static int allow(void *export, const struct pvfs_grant *grant, struct pvfs_error *error)
{
	if (!grant->given)
		return 0;
	return pvfs_fail(error, -ENOTSUP,
			 "a storage domain's volumes have no sockets: see pvfsctl export allow");
}

/* Hosts that come back find the reservation as its file has it. */
static void reopen(struct export *export)
{
	struct pvfs_error error;

	subsystem_close(&export->subsystem);
	export->unsaved = false;
	if (subsystem_open(&export->subsystem, &error))
		SPDK_ERRLOG("volume %s is not exported: %s\n", export->info->name, error.text);
}

static void tend_exports(void)
{
	struct export *export, *next;

	TAILQ_FOREACH_SAFE(export, &exports, link, next) {
		export->info->counters->connected = in_use(export);
		export->leaving |= exports_are_stopping();
		if (export->leaving)
			close_export(export);
		else if (export->unsaved || !export->subsystem.nvmf)
			reopen(export);
	}
}

/* The fiber that opens the target, looks after the exports, and closes all. It has the lock. */
static void tend(void *unused)
{
	struct pvfs_error error;

	if (target_open(listen_address, sleep_ms, &error))
		daemon_fail(&error);
	while (!when_stopped) {
		fiber_unlock(&exports_lock);
		waiter_wait_for(&work, TEND_EVERY_US);
		fiber_lock(&exports_lock);
		tend_exports();
		if (!when_stopped)
			leftovers_remove();
	}
	tend_exports();
	leftovers_stop();
	target_close();
	fiber_unlock(&exports_lock);
	when_stopped(NULL);
}

int exports_start(const struct spdk_nvme_transport_id *address, unsigned int sleep_after_ms,
		  struct pvfs_error *error)
{
	static const struct pvfs_frontend frontend = {
		.attach = attach, .in_use = in_use, .describe = describe, .allow = allow
	};

	listen_address = address;
	sleep_ms = sleep_after_ms;
	/* Nobody has it yet, so this does not wait. Volumes then wait for the target. */
	fiber_lock_init(&exports_lock);
	fiber_lock(&exports_lock);
	pvfs_set_frontend(&frontend);
	tending = fiber_start(tend, NULL) == 0;
	return tending ? 0 : pvfs_fail(error, -ENOMEM, "out of memory");
}

void exports_stop(spdk_msg_fn done)
{
	when_stopped = done;
	if (tending)
		waiter_done(&work, 0);
	else
		done(NULL);
}

bool exports_are_stopping(void)
{
	return when_stopped;
}
