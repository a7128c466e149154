/* SPDX-License-Identifier: BSD-3-Clause */
#include "storage.h"

#include <math.h>

#include "traffic.h"

#define METRIC(kind, id, suffix, text) const struct metric id = { kind, "pvfs_" #id suffix, text }
#define COUNTER(id, text) METRIC(METRIC_COUNTER, id, "_total", text)
#define GAUGE(id, text) METRIC(METRIC_GAUGE, id, "", text)
#define HISTOGRAM(id, text) METRIC(METRIC_HISTOGRAM, id, "_seconds", text)

COUNTER(requests, "Requests that have ended, well or not.");
COUNTER(request_bytes, "Bytes in the requests that succeeded.");
COUNTER(request_errors, "Requests that failed, malformed ones included.");
GAUGE(requests_in_flight, "Requests in the scheduler, the device or a share's server.");
HISTOGRAM(request_duration, "Time from taking a request off the ring to its end.");
static HISTOGRAM(scheduler_wait, "The part of a request's time that the scheduler held it.");
static HISTOGRAM(device_duration, "The part of a request's time after the scheduler.");
static COUNTER(throttled_requests, "Requests that waited for a neighbour, or for their VM's cap.");
static COUNTER(throttled_seconds, "The time that throttled requests waited, added up.");
static COUNTER(late_requests, "Reads and writes that took longer than their VM's latency target.");
COUNTER(kicks, "Kicks from the guest. Each is a VM exit.");
COUNTER(interrupts, "Interrupts sent to the guest.");
COUNTER(queue_faults, "Queues that were stopped because the guest broke them.");

static GAUGE(volume_info, "Where a volume is. Always 1.");
static GAUGE(volume_online, "Whether the volume is being served.");
GAUGE(volume_connected, "Whether the volume or share has a client.");
static GAUGE(volume_lease, "The state of this host's lease on a remote volume. Always 1.");
static GAUGE(
	volume_dma,
	"Whether a PCI drive reaches the guest's RAM itself, and if not, why and the fix. Always 1.");
static COUNTER(
	copied_requests,
	"Reads and writes that were copied because a PCI drive could not reach their buffers.");
static GAUGE(volume_size_bytes, "The volume's size.");
static GAUGE(volume_allocated_bytes, "The pool's space that this volume alone has.");

GAUGE(vm_info, "A VM's priority, which is none if it has only shares. Always 1.");
static GAUGE(vm_weight, "The VM's weight among its priority.");
static GAUGE(vm_max_iops, "The VM's cap on requests, if it has one.");
static GAUGE(vm_max_bytes_per_second, "The VM's cap on bandwidth, if it has one.");
static GAUGE(vm_latency_target_seconds, "The VM's latency target, if it has one.");
static GAUGE(vm_last_backup_timestamp_seconds,
	     "When the VM's last backup ended, if it has had one.");
static GAUGE(vm_backup_due_timestamp_seconds,
	     "When its next backup is overdue, if backups are expected.");

static GAUGE(job_done_bytes, "What a job that is under way has done.");
static GAUGE(job_size_bytes, "What it has to do in all, if that is known.");
static COUNTER(job_failures, "Jobs that have failed, not counting those that were cancelled.");

static GAUGE(pool_online, "Whether the pool is open.");
static GAUGE(pool_failed,
	     "Whether the pool cannot write its metadata, or its file system is full.");
static GAUGE(pool_health, "Always 1. The health is healthy, degraded, rebuilding or failed.");
static GAUGE(pool_drives, "2 for a mirror, and otherwise 1.");
static GAUGE(pool_current_drives, "Those of its drives that work and have all its data.");
COUNTER(pool_repaired_blocks, "Blocks that one drive could not read, and were written anew.");
static GAUGE(pool_unreadable_blocks, "Blocks that the last scrub could read from no drive.");
static GAUGE(pool_differing_blocks, "Blocks in which the last scrub found the drives to differ.");
static GAUGE(pool_last_scrub_timestamp_seconds, "When its last scrub ended.");
static GAUGE(pool_size_bytes, "The pool's space for data.");
static GAUGE(pool_used_bytes, "Space that volumes and snapshots have.");
static GAUGE(pool_reserved_bytes, "Space that is free, but promised to thick volumes.");
static GAUGE(pool_available_bytes, "Space left for thin volumes and new ones.");

static GAUGE(drive_info, "What an NVMe drive is. Always 1.");
static GAUGE(drive_wear_ratio,
	     "The part of its rated life that the drive has used. It may pass 1.");
static GAUGE(drive_spare_ratio, "The part of its spare capacity that the drive has left.");
static GAUGE(drive_temperature_celsius, "The drive's composite temperature.");
static GAUGE(drive_critical_warning, "The critical warning bits of the drive's health log.");
static COUNTER(drive_media_errors,
	       "Errors in data that the drive could not correct, over its life.");

void add_distribution(struct page *page, const struct metric *metric, const char *const *labels,
		      const struct pvfs_distribution *distribution)
{
	double bounds[PVFS_BUCKETS];

	for (int i = 0; i < PVFS_BUCKETS; i++)
		bounds[i] = i < PVFS_BUCKETS - 1 ? (1 << i) / 1e6 : INFINITY;
	page_add_histogram(page, metric, labels, bounds, distribution->buckets, PVFS_BUCKETS,
			   (double)distribution->sum_ns / 1e9);
}

static void add_traffic(struct page *page, const struct pvfs_volume_facts *volume)
{
	static const char *const reasons[] = {
		[PVFS_THROTTLE_NEIGHBOUR] = "neighbour", [PVFS_THROTTLE_CAP] = "cap"
	};
	const char *vm = volume->vm->name, *const *labels =
						   LABELS("vm", vm, "volume", volume->name);
	struct pvfs_totals totals;

	pvfs_counters_total(volume->counters, &totals);
	for (enum pvfs_op op = 0; op < PVFS_OP_COUNT; op++) {
		const char *const *of_op =
			LABELS("vm", vm, "volume", volume->name, "op", pvfs_op_name(op));

		page_add(page, &requests, of_op, (double)totals.whole[op].count);
		if (op != PVFS_OP_FLUSH)
			page_add(page, &request_bytes, of_op, (double)totals.bytes[op]);
		/* Many volumes never see the last two, and a histogram is 27 series. */
		if (op <= PVFS_OP_FLUSH || totals.whole[op].count)
			add_distribution(page, &request_duration, of_op, &totals.whole[op]);
	}
	add_distribution(page, &scheduler_wait, labels, &totals.waiting);
	add_distribution(page, &device_duration, labels, &totals.in_device);
	for (int i = 0; i < PVFS_THROTTLE_COUNT; i++) {
		const char *const *of_reason =
			LABELS("vm", vm, "volume", volume->name, "reason", reasons[i]);

		page_add(page, &throttled_requests, of_reason, (double)totals.throttled[i]);
		page_add(page, &throttled_seconds, of_reason, (double)totals.throttled_ns[i] / 1e9);
	}
	page_add(page, &requests_in_flight, labels, (double)totals.in_flight);
	page_add(page, &request_errors, labels, (double)totals.errors);
	page_add(page, &copied_requests, labels, (double)totals.copied);
	page_add(page, &late_requests, labels, (double)totals.late);
	page_add(page, &kicks, labels, (double)volume->counters->kicks);
	page_add(page, &interrupts, labels, (double)totals.interrupts);
	page_add(page, &queue_faults, labels, (double)totals.queue_faults);
}

static void add_volume(struct page *page, const struct pvfs_volume_facts *volume)
{
	const char *const *labels = LABELS("vm", volume->vm->name, "volume", volume->name);
	const struct pvfs_dma_text *dma = pvfs_dma_text(volume->counters->dma);

	page_add(page, &volume_info,
		 LABELS("vm", volume->vm->name, "volume", volume->name, "pool", volume->pool,
			"device", volume->device, "serial", volume->serial, "thin",
			volume->thin ? "true" : "false"),
		 1);
	page_add(page, &volume_online, labels, volume->online);
	page_add(page, &volume_connected, labels, volume->counters->connected);
	page_add(page, &volume_size_bytes, labels, (double)volume->size);
	if (volume->online && *volume->pool)
		page_add(page, &volume_allocated_bytes, labels, (double)volume->allocated);
	if (volume->lease)
		page_add(page, &volume_lease,
			 LABELS("vm", volume->vm->name, "volume", volume->name, "state",
				volume->lease),
			 1);
	if (dma)
		page_add(page, &volume_dma,
			 LABELS("vm", volume->vm->name, "volume", volume->name, "mode", dma->mode,
				"reason", dma->reason, "fix", dma->fix),
			 1);
	add_traffic(page, volume);
}

static void add_vm(struct page *page, const struct pvfs_vm_facts *vm)
{
	const char *const *labels = LABELS("vm", vm->name);

	page_add(page, &vm_info, LABELS("vm", vm->name, "priority", vm->priority), 1);
	page_add(page, &vm_weight, labels, vm->weight);
	if (vm->max_iops)
		page_add(page, &vm_max_iops, labels, vm->max_iops);
	if (vm->max_mbps)
		page_add(page, &vm_max_bytes_per_second, labels, vm->max_mbps * 1e6);
	if (vm->latency_target_us)
		page_add(page, &vm_latency_target_seconds, labels, vm->latency_target_us / 1e6);
	if (vm->last_backup)
		page_add(page, &vm_last_backup_timestamp_seconds, labels, (double)vm->last_backup);
	if (vm->backup_due)
		page_add(page, &vm_backup_due_timestamp_seconds, labels, (double)vm->backup_due);
}

static void add_job(struct page *page, const struct pvfs_job_facts *job)
{
	char id[sizeof("18446744073709551615")];
	const char *const *labels =
		LABELS("id", id, "kind", job->kind, "pool", job->pool, "subject", job->subject);

	snprintf(id, sizeof(id), "%lu", job->id);
	page_add(page, &job_done_bytes, labels, (double)job->done_bytes);
	if (job->total_bytes)
		page_add(page, &job_size_bytes, labels, (double)job->total_bytes);
}

static void add_pool(struct page *page, const struct pvfs_pool_facts *pool)
{
	const char *const *labels = LABELS("pool", pool->name);

	page_add(page, &pool_online, labels, pool->online);
	page_add(page, &pool_health, LABELS("pool", pool->name, "health", pool->health), 1);
	page_add(page, &pool_drives, labels, pool->drives);
	page_add(page, &pool_current_drives, labels, pool->current_drives);
	if (!pool->online)
		return;
	page_add(page, &pool_repaired_blocks, labels, (double)pool->repaired_blocks);
	page_add(page, &pool_unreadable_blocks, labels, (double)pool->unreadable_blocks);
	page_add(page, &pool_differing_blocks, labels, (double)pool->differing_blocks);
	if (pool->scrubbed_at)
		page_add(page, &pool_last_scrub_timestamp_seconds, labels,
			 (double)pool->scrubbed_at);
	page_add(page, &pool_failed, labels, pool->failed);
	page_add(page, &pool_size_bytes, labels, (double)pool->size);
	page_add(page, &pool_used_bytes, labels, (double)pool->used);
	page_add(page, &pool_reserved_bytes, labels, (double)pool->reserved);
	page_add(page, &pool_available_bytes, labels, (double)pool->available);
}

static void add_drive(struct page *page, const struct pvfs_drive_facts *drive)
{
	const char *const *labels = LABELS("device", drive->name);

	page_add(page, &drive_info,
		 LABELS("device", drive->name, "model", drive->model, "serial", drive->serial), 1);
	page_add(page, &drive_wear_ratio, labels, (double)drive->used_percent / 100);
	page_add(page, &drive_spare_ratio, labels, (double)drive->spare_percent / 100);
	/* SPDK subtracts 273 from the drive's kelvins without a sign. */
	page_add(page, &drive_temperature_celsius, labels, (double)(int64_t)drive->celsius);
	page_add(page, &drive_critical_warning, labels, (double)drive->critical_warning);
	page_add(page, &drive_media_errors, labels, (double)drive->media_errors);
}

void storage_metrics(struct page *page, const struct pvfs_inventory *inventory)
{
	for (unsigned int i = 0; i < inventory->volume_count; i++)
		add_volume(page, &inventory->volumes[i]);
	for (unsigned int i = 0; i < inventory->vm_count; i++)
		add_vm(page, &inventory->vms[i]);
	for (unsigned int i = 0; i < inventory->pool_count; i++)
		add_pool(page, &inventory->pools[i]);
	for (unsigned int i = 0; i < inventory->drive_count; i++)
		add_drive(page, &inventory->drives[i]);
	for (unsigned int i = 0; i < inventory->job_count; i++)
		add_job(page, &inventory->jobs[i]);
	page_add(page, &job_failures, (const char *const[]){ NULL },
		 (double)inventory->failed_jobs);
}
