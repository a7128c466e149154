/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * All that exists, for a reader that must neither wait for a reactor nor delay one. The application
 * thread takes a new inventory after each change, and every second. One that is taken never
 * changes, but the counters that it points to are live.
 */
#pragma once

#include "pvfs/counters.h"
#include "pvfs/volume.h"

struct pvfs_vm_facts {
	char name[PVFS_VM_NAME_MAX + 1];
	const char *priority;
	uint32_t weight, max_iops, max_mbps, latency_target_us;
	uint64_t last_backup, backup_due; /* Unix times, or 0 */
};

struct pvfs_volume_facts {
	char name[PVFS_NAME_MAX + 1], pool[PVFS_NAME_MAX + 1], serial[PVFS_SERIAL_LENGTH + 1];
	char device[PVFS_DEVICE_NAME_MAX + 1]; /* empty while it is offline */
	const struct pvfs_vm_facts *vm;
	struct pvfs_counters *counters;
	const char *lease; /* its state, or NULL unless it is remote and online */
	uint64_t size, allocated;
	bool online, thin;
};

/* Only the name, the health and the drives are known of one that is offline. */
struct pvfs_pool_facts {
	char name[PVFS_NAME_MAX + 1];
	uint64_t size, used, reserved, available;
	const char *health;
	unsigned int drives, current_drives;
	uint64_t scrubbed_at; /* a Unix time, or 0 */
	uint64_t differing_blocks, unreadable_blocks, repaired_blocks;
	bool online, failed;
};

/* An NVMe controller's health log, up to a minute old. */
struct pvfs_drive_facts {
	char name[PVFS_DEVICE_NAME_MAX + 1], model[128], serial[64];
	uint64_t used_percent, spare_percent, celsius, media_errors, critical_warning;
};

struct pvfs_job_facts {
	char pool[PVFS_NAME_MAX + 1], subject[PVFS_VM_NAME_MAX + 1];
	const char *kind;
	uint64_t id, done_bytes, total_bytes;
};

struct pvfs_inventory {
	atomic_uint references;
	unsigned int vm_count, volume_count, pool_count, drive_count, job_count;
	uint64_t failed_jobs;
	struct pvfs_vm_facts *vms;
	struct pvfs_volume_facts *volumes;
	struct pvfs_pool_facts *pools;
	struct pvfs_drive_facts *drives;
	struct pvfs_job_facts *jobs;
};

/* Starts the taking of inventories, and the timing of requests. Before any volume is made. */
void pvfs_start_measuring(void);

/* For any thread. The latest inventory, or NULL; it lasts until it is put. */
struct pvfs_inventory *pvfs_inventory_get(void);
void pvfs_inventory_put(struct pvfs_inventory *inventory);
