/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The pvfs bdev module. A volume is a bdev that belongs to a VM, and whose flushes reach the
 * medium.
 *
 * All is for SPDK's application thread, except pvfs_volume_info() and the calls from
 * pvfs_submit() to pvfs_end_may_hang().
 */
#pragma once

#include "pvfs/counters.h"
#include "pvfs/error.h"
#include "pvfs/io.h"
#include "spdk/json.h"
#include "spdk/uuid.h"

#define PVFS_MAX_VOLUMES 10240
#define PVFS_NAME_MAX 63
#define PVFS_VM_NAME_MAX 255
#define PVFS_DEVICE_NAME_MAX 255
#define PVFS_SERIAL_LENGTH 20
#define PVFS_PROFILE_MAX 127

struct pvfs_volume;
struct spdk_nvme_ctrlr;

/*
 * Fixed while the volume is online, but for its size, which may grow, and for what a move changes
 * while the front end is paused: the physical block size, and all from `needs_dma` on.
 */
struct pvfs_volume_info {
	char name[PVFS_NAME_MAX + 1];
	char serial[PVFS_SERIAL_LENGTH + 1];
	const char *vm;
	struct pvfs_counters *counters;
	_Atomic uint64_t size; /* in bytes, like the next two */
	uint32_t block_size;
	uint32_t physical_block_size;
	bool read_only;
	bool can_discard;
	bool needs_dma;	      /* unless they are copied, buffers must be registered with SPDK */
	bool remote;	      /* other hosts reach it too */
	uint32_t max_threads; /* that its drive has queues for, the application's among them */
	int32_t numa_node;    /* its drive's, or SPDK_ENV_NUMA_ID_ANY */
	/*
	 * It changes when writes that were not flushed may have been lost, as when the Linux disk
	 * under it is plugged in anew. 0 if that cannot be known.
	 */
	uint64_t disk_sequence;
};

const struct pvfs_volume_info *pvfs_volume_info(const struct pvfs_volume *volume);

/*
 * A remote volume serves requests only between these two, and only if this host gets its lease.
 * A `returning` client has used the volume before, so another host must not have since. Let go with
 * no request under way.
 */
void pvfs_take_lease(struct pvfs_volume *volume, bool returning);
void pvfs_let_go(struct pvfs_volume *volume);
/* In place of taking it: requests fail until it is let go of. */
void pvfs_deny_lease(struct pvfs_volume *volume, const char *why);

/*
 * A guest's memory matches a remote disk only if no other host has had the disk since the guest
 * last ran. So a guest that moves takes along a short tag of the host that had its lease.
 */
#define PVFS_MAX_HOST_TAG 0x3fff
/* Before pvfs_take_lease(), which then succeeds only after that host. 0 stands for any. */
void pvfs_expect_last_host(struct pvfs_volume *volume, uint16_t tag);
/* What to expect for the volume's client on its next host. Any thread may ask. */
uint16_t pvfs_last_host(const struct pvfs_volume *volume);

/*
 * Does what the bdev API would, without a pass through the bdev layer. `channel` is this thread's,
 * from spdk_get_io_channel(volume), and the caller holds the volume's bdev open.
 */
void pvfs_submit(struct spdk_io_channel *channel, struct pvfs_io *io);

/*
 * Whether some of the volume's completed changes are recorded only in this machine's memory. A
 * program whose clients outlive the machine must flush before it acknowledges a change, if so.
 */
bool pvfs_has_uncommitted(struct spdk_io_channel *channel);

/*
 * For a client that is stopping: what the scheduler holds of its VM on this thread goes first, and
 * past the VM's caps. Submit nothing for a client that starts anew while the VM owes for that.
 */
void pvfs_hurry(struct spdk_io_channel *channel);
bool pvfs_owes(struct spdk_io_channel *channel);

/* Submit nothing meanwhile. */
bool pvfs_awaits_lease(const struct pvfs_volume *volume);
bool pvfs_lease_is_denied(const struct pvfs_volume *volume);

/* Whether its PCI drive has been removed. Requests fail from then on, and it is about to close. */
bool pvfs_drive_is_gone(const struct pvfs_volume *volume);

/*
 * To be called as a reset of the controller begins. If it may reconnect, SPDK repeats what the
 * reset aborts, and we would not learn that a flush has reached a cache that has since been
 * emptied.
 */
void pvfs_nvme_resets(struct spdk_nvme_ctrlr *controller);

/* This thread's part of the volume's counters. */
struct pvfs_thread_counters *pvfs_thread_counters(struct spdk_io_channel *channel);

/* How many of this thread's requests the scheduler holds. They use nothing of SPDK's. */
unsigned int pvfs_held_requests(void);

/* Grows while RPCs and pools' metadata are being worked on. */
unsigned int pvfs_management_steps(void);

/*
 * Whether a lost link, or a drive that a mirror has given up, could hold up the program's end.
 * Neither loses anything by its death.
 */
bool pvfs_end_may_hang(void);

/*
 * From now on keeps the pools and volumes in `directory`/state.json, and brings back those that
 * are there. Their bases are made again by calls to `rpc_socket`, this program's own, beside
 * which the pools' journals are kept. Fails if the
 * file is damaged or too new, and then leaves it alone.
 */
int pvfs_keep_state(const char *directory, const char *rpc_socket, struct pvfs_error *error);

/* True until each of those has been tried once. */
bool pvfs_is_restoring(void);
/* For a fiber: waits for that, but only a few seconds for a slow drive. */
void pvfs_wait_until_restored(void);

/* The client that may use a volume, besides root and the program's own user. */
struct pvfs_grant {
	bool given;
	uint32_t uid;
	char profile[PVFS_PROFILE_MAX + 1]; /* the AppArmor profile that it must have, or empty */
};

/* How a program serves volumes to guests. Without one, they are plain bdevs. */
struct pvfs_frontend {
	/*
	 * Starts serving a new volume, and returns the `port` of the other calls, or NULL. The
	 * front end opens the volume's bdev, follows its size, and stops when it is removed.
	 */
	void *(*attach)(struct pvfs_volume *volume, struct pvfs_error *error);
	/* A volume in use is not deleted. */
	bool (*in_use)(void *port);
	/* Adds members to the volume's object in a listing. */
	void (*describe)(void *port, struct spdk_json_write_ctx *w);
	/* Replaces the grant, of which a new port has none. A connected client stays. */
	int (*allow)(void *port, const struct pvfs_grant *grant, struct pvfs_error *error);
	/*
	 * Optional, as a set, and only for one whose ports are sockets. The first is called until
	 * it gives true: then the client's requests have ended, no more are taken, and all channels
	 * are being put. The client stays connected. The second may come at any time.
	 */
	bool (*pause)(void *port);
	void (*resume)(void *port);
};

void pvfs_set_frontend(const struct pvfs_frontend *frontend);

/* The front end is about to close the volume's bdev and forget its port. */
void pvfs_frontend_detached(struct pvfs_volume *volume);
