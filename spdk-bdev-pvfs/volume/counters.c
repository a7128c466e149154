/* SPDX-License-Identifier: BSD-3-Clause */
#include "counters.h"

#include "drive.h"

bool counters_timing;

const struct pvfs_dma_text *pvfs_dma_text(enum pvfs_dma dma)
{
	static const struct pvfs_dma_text texts[] = {
		[PVFS_DMA_DIRECT] = { "direct", "", "", "" },
		[PVFS_DMA_PINNING] = { "copy", "pinning", "the guest's RAM is not pinned yet",
				       "wait for pvfsd to pin it" },
		[PVFS_DMA_UNALLOCATED] = { "copy", "unallocated",
					   "not all of the guest's RAM is allocated",
					   "preallocate it (prealloc=on, or <allocation mode='immediate'/> in libvirt), and let no balloon or virtio-mem take any" },
		[PVFS_DMA_REFUSED] = { "copy", "refused",
				       "the kernel refused to map the guest's RAM for the drive",
				       "raise pvfsd's limit on locked memory, or dma_entry_limit of vfio_iommu_type1" },
		[PVFS_DMA_ON_DISK] = { "copy", "on_disk", "the guest's RAM is a file on disk",
				       "use memory-backend-memfd with prealloc=on, or hugepages" },
		[PVFS_DMA_NO_USERFAULTFD] = { "copy", "no_userfaultfd",
					      "pvfsd cannot watch the guest's RAM",
					      "use Linux 5.14 or later, and allow pvfsd to call userfaultfd" },
		[PVFS_DMA_NO_IOMMU] = { "copy", "no_iommu",
					"the drive is behind no IOMMU that pvfsd can use",
					"turn on one with 48 address bits, and bind the drive to vfio-pci" },
	};

	return dma == PVFS_DMA_NONE ? NULL : &texts[dma];
}

struct pvfs_counters *counters_create(void)
{
	unsigned int seats = drive_seats();
	struct pvfs_counters *counters =
		calloc(1, sizeof(*counters) + seats * sizeof(*counters->threads));

	if (counters) {
		counters->references = 1;
		counters->thread_count = seats;
	}
	return counters;
}

struct pvfs_thread_counters *counters_of_seat(struct pvfs_counters *counters, unsigned int seat)
{
	struct pvfs_thread_counters *ours = counters->threads[seat];

	if (ours)
		return ours;
	ours = aligned_alloc(_Alignof(struct pvfs_thread_counters), sizeof(*ours));
	if (ours) {
		memset(ours, 0, sizeof(*ours));
		counters->threads[seat] = ours;
	}
	return ours;
}

void counters_put(struct pvfs_counters *counters)
{
	if (--counters->references)
		return;
	for (unsigned int i = 0; i < counters->thread_count; i++)
		free(counters->threads[i]);
	free(counters);
}

static struct pvfs_distribution read_histogram(const struct pvfs_histogram *histogram)
{
	struct pvfs_distribution read = { .sum_ns = histogram->sum_ns };

	for (int i = 0; i < PVFS_BUCKETS; i++)
		read.count += read.buckets[i] = histogram->buckets[i];
	return read;
}

static void add(struct pvfs_distribution *sum, struct pvfs_distribution part)
{
	sum->count += part.count;
	sum->sum_ns += part.sum_ns;
	for (int i = 0; i < PVFS_BUCKETS; i++)
		sum->buckets[i] += part.buckets[i];
}

static void add_thread(const struct pvfs_thread_counters *thread, struct pvfs_totals *totals)
{
	for (enum pvfs_op op = 0; op < PVFS_OP_COUNT; op++) {
		struct pvfs_distribution direct = read_histogram(&thread->ops[op].direct);
		struct pvfs_distribution held = read_histogram(&thread->held[op]);
		/* After those, so that no more have ended than started. */
		uint64_t started = thread->ops[op].started;

		totals->started[op] += started;
		totals->in_flight += started - direct.count - held.count;
		totals->bytes[op] += thread->ops[op].bytes;
		add(&totals->whole[op], direct);
		add(&totals->whole[op], held);
		add(&totals->in_device, direct);
		add(&totals->waiting, (struct pvfs_distribution){ .count = direct.count,
								  .buckets[0] = direct.count });
	}
	add(&totals->waiting, read_histogram(&thread->held_waiting));
	add(&totals->in_device, read_histogram(&thread->held_in_device));
	for (int reason = 0; reason < PVFS_THROTTLE_COUNT; reason++) {
		totals->throttled[reason] += thread->throttled[reason];
		totals->throttled_ns[reason] += thread->throttled_ns[reason];
	}
	totals->late += thread->late;
	totals->errors += thread->errors;
	totals->interrupts += thread->interrupts;
	totals->queue_faults += thread->queue_faults;
	totals->copied += thread->copied;
}

void pvfs_counters_total(const struct pvfs_counters *counters, struct pvfs_totals *totals)
{
	*totals = (struct pvfs_totals){ 0 };
	for (unsigned int i = 0; i < counters->thread_count; i++) {
		if (counters->threads[i])
			add_thread(counters->threads[i], totals);
	}
}
