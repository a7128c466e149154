/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A mapping of a guest's RAM that notices when the file has dropped one of its pages.
 *
 * A balloon, free-page reporting and virtio-mem all punch holes in the file, and tell a vhost-user
 * back end nothing. The guest later gets a new page there, while the IOMMU still leads to the old
 * one. But a hole also clears the page's entry in every mapping, and userfaultfd keeps the kernel
 * from filling in ours again. So a load that does not fault proves that the page is still the one
 * that was armed, and a load that faults trips the wire.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct tripwire {
	uint8_t *start; /* aligned to IOMMU_UNIT */
	size_t size, page_size;
	/* For good. It is then a plain mapping, and the CPU may go on using it. */
	atomic_bool tripped;
	atomic_bool lost; /* see fault.h */
	struct fault_guard *guard;
};

/* Whether the kernel gives us userfaultfd for shared memory. Nothing else here works without. */
bool tripwire_is_usable(void);

/* Maps `size` bytes of a file on tmpfs or hugetlbfs. Nothing may touch what is not yet armed. */
bool tripwire_open(struct tripwire *wire, int fd, size_t size, size_t page_size);

/* Enters the pages that the file has now. It allocates none, and is false if one is missing. */
bool tripwire_arm(const struct tripwire *wire, size_t offset, size_t size);

/* Frees the entries of a range, so that closing does not hold the address space's lock for long. */
void tripwire_disarm(const struct tripwire *wire, size_t offset, size_t size);

/* With `keep_addresses`, nothing else is ever mapped there. */
void tripwire_close(struct tripwire *wire, bool keep_addresses);

/* Touches each page of an armed range. Look at `tripped` afterwards. */
static inline void tripwire_touch(const struct tripwire *wire, const void *start, size_t size)
{
	const uint8_t *end = (const uint8_t *)start + size;
	const uint8_t *page = (const uint8_t *)start - ((uintptr_t)start & (wire->page_size - 1));

	for (; page < end; page += wire->page_size)
		(void)*(const volatile uint8_t *)page;
	atomic_thread_fence(memory_order_acquire);
}
