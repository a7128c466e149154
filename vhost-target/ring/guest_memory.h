/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A guest's RAM, as regions mapped into this process.
 *
 * The owner of a table changes it only while no ring uses it, so readers take no lock.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The most that QEMU uses. */
#define GUEST_MAX_REGIONS 512

/* Above any guest's RAM, and small enough that no client uses up our address space with one. */
#define GUEST_MAX_BYTES (UINT64_C(16) << 40)

struct guest_region {
	uint64_t guest_addr; /* as descriptors name it */
	uint64_t size;
	uint8_t *host;
	uint64_t user_addr; /* as the front end names it, in ring addresses */
	void *mapping;	    /* the whole pages around [host, host + size) */
	size_t mapping_size;
	struct fault_guard *guard;
	uint64_t file_offset;
	size_t page_size;
	void *device_data;
	int device_fd; /* the device's too */
	bool on_disk;  /* a page fault may have to wait for I/O */
};

struct guest_memory {
	/* Some of it vanished, and reads as zeros. Set by whichever thread finds out, for good. */
	atomic_bool lost;
	/* During a migration: the front end's bitmap, with a bit for each 4 KiB that we write. */
	uint8_t *dirty;
	size_t dirty_bytes;
	unsigned int count;
	struct guest_region regions[GUEST_MAX_REGIONS]; /* sorted by guest_addr, disjoint */
};

/*
 * Maps `size` bytes of `fd` from `offset`, and adds them. The caller keeps `fd`. Returns the
 * region, valid until the table next changes, or NULL with the reason in `*why`.
 */
struct guest_region *guest_memory_add(struct guest_memory *memory, uint64_t guest_addr,
				      uint64_t size, uint64_t user_addr, int fd, uint64_t offset,
				      const char **why);

void guest_memory_remove(struct guest_memory *memory, const struct guest_region *region);

/* Whether what was read from the guest before this call may be zeros of ours. */
static inline bool guest_memory_is_lost(const struct guest_memory *memory)
{
	atomic_thread_fence(memory_order_acquire);
	return __builtin_expect(atomic_load_explicit(&memory->lost, memory_order_relaxed), 0);
}

static inline bool guest_memory_is_watched(const struct guest_memory *memory)
{
	return __builtin_expect(memory->dirty != NULL, 0);
}

/* For watched memory, after writing those bytes of one region. */
void guest_memory_mark(const struct guest_memory *memory, const void *host, size_t size);

/* The region that holds a guest address, or NULL. */
const struct guest_region *guest_memory_find(const struct guest_memory *memory, uint64_t addr);

/* The region that holds one of our addresses, or NULL. `likely` is tried first, unless NULL. */
static inline const struct guest_region *guest_memory_region_of(const struct guest_memory *memory,
								const void *host,
								const struct guest_region *likely)
{
	if (likely && (uintptr_t)host - (uintptr_t)likely->host < likely->size)
		return likely;
	for (unsigned int i = memory->count; i-- > 0;) {
		if ((uintptr_t)host - (uintptr_t)memory->regions[i].host < memory->regions[i].size)
			return &memory->regions[i];
	}
	return NULL;
}

/* Our address for a front end's, or NULL unless all `size` bytes are in one region. */
void *guest_memory_from_user(const struct guest_memory *memory, uint64_t addr, uint64_t size);
