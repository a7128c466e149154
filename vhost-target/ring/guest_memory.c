/* SPDX-License-Identifier: BSD-3-Clause */
#include "guest_memory.h"

#include <linux/magic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "fault.h"

#define DIRTY_PAGE_SHIFT 12

static const char *check_place(const struct guest_memory *memory, const struct guest_region *new)
{
	uint64_t total = 0;

	if (memory->count == GUEST_MAX_REGIONS)
		return "there are too many memory regions";
	if (new->size == 0 || new->size > UINT64_MAX - new->guest_addr ||
	    new->size > UINT64_MAX - new->user_addr)
		return "a memory region is empty, or wraps around";

	for (unsigned int i = 0; i < memory->count; i++) {
		const struct guest_region *old = &memory->regions[i];

		if (new->guest_addr < old->guest_addr + old->size &&
		    old->guest_addr < new->guest_addr + new->size)
			return "two memory regions overlap";
		total += old->size;
	}
	return new->size > GUEST_MAX_BYTES - total ? "the guest has more than 16 TiB of RAM" : NULL;
}

static const char *map_region(struct guest_region *region, int fd, uint64_t offset,
			      atomic_bool *lost)
{
	struct statfs file_system;
	struct stat file;

	if (fstat(fd, &file) || fstatfs(fd, &file_system) || !S_ISREG(file.st_mode))
		return "a memory region's descriptor is not a file";
	/* mmap() would succeed, and the first access past the end would raise SIGBUS. */
	if (offset > (uint64_t)file.st_size || region->size > (uint64_t)file.st_size - offset)
		return "a memory region reaches past the end of its file";

	/* Whoever serves the file could keep a page fault, and so the poller, waiting for ever. */
	if (file_system.f_type == FUSE_SUPER_MAGIC)
		return "a memory region is on FUSE: use memory-backend-memfd";

	region->on_disk =
		file_system.f_type != TMPFS_MAGIC && file_system.f_type != HUGETLBFS_MAGIC;
	region->page_size = file_system.f_type == HUGETLBFS_MAGIC ? (size_t)file_system.f_bsize :
								    (size_t)getpagesize();
	region->file_offset = offset;

	uint64_t page = region->page_size, lead = offset % page;

	region->mapping_size = (lead + region->size + page - 1) / page * page;
	region->mapping = mmap(NULL, region->mapping_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
			       (off_t)(offset - lead));
	if (region->mapping == MAP_FAILED)
		return "a memory region cannot be mapped for reading and writing";

	region->guard = fault_guard_add(region->mapping, region->mapping_size, lost);
	if (!region->guard) {
		munmap(region->mapping, region->mapping_size);
		return "out of memory";
	}

	/* A core dump of ours must not hold a guest's secrets. */
	madvise(region->mapping, region->mapping_size, MADV_DONTDUMP);
	region->host = (uint8_t *)region->mapping + lead;
	return NULL;
}

struct guest_region *guest_memory_add(struct guest_memory *memory, uint64_t guest_addr,
				      uint64_t size, uint64_t user_addr, int fd, uint64_t offset,
				      const char **why)
{
	struct guest_region new = { .guest_addr = guest_addr,
				    .size = size,
				    .user_addr = user_addr };

	*why = check_place(memory, &new);
	if (!*why)
		*why = map_region(&new, fd, offset, &memory->lost);
	if (*why)
		return NULL;

	unsigned int at = memory->count++;

	for (; at > 0 && memory->regions[at - 1].guest_addr > guest_addr; at--)
		memory->regions[at] = memory->regions[at - 1];
	memory->regions[at] = new;
	return &memory->regions[at];
}

void guest_memory_remove(struct guest_memory *memory, const struct guest_region *region)
{
	size_t at = (size_t)(region - memory->regions);

	fault_guard_remove(region->guard);
	munmap(region->mapping, region->mapping_size);
	memory->count--;
	memmove(&memory->regions[at], region + 1, (memory->count - at) * sizeof(*region));
}

const struct guest_region *guest_memory_find(const struct guest_memory *memory, uint64_t addr)
{
	unsigned int low = 0, high = memory->count;

	while (low < high) {
		unsigned int middle = (low + high) / 2;
		const struct guest_region *region = &memory->regions[middle];

		if (addr < region->guest_addr)
			high = middle;
		else if (addr - region->guest_addr >= region->size)
			low = middle + 1;
		else
			return region;
	}
	return NULL;
}

void guest_memory_mark(const struct guest_memory *memory, const void *host, size_t size)
{
	const struct guest_region *region = guest_memory_region_of(memory, host, NULL);

	if (!region || !size)
		return;

	uint64_t addr = region->guest_addr + ((uintptr_t)host - (uintptr_t)region->host);
	uint64_t last = (addr + size - 1) >> DIRTY_PAGE_SHIFT;

	/* Release: the front end clears a bit and then copies the page. */
	for (uint64_t page = addr >> DIRTY_PAGE_SHIFT;
	     page <= last && page / 8 < memory->dirty_bytes; page++)
		__atomic_fetch_or(&memory->dirty[page / 8], 1U << page % 8, __ATOMIC_RELEASE);
}

void *guest_memory_from_user(const struct guest_memory *memory, uint64_t addr, uint64_t size)
{
	for (unsigned int i = 0; i < memory->count; i++) {
		const struct guest_region *region = &memory->regions[i];
		uint64_t offset = addr - region->user_addr;

		if (offset < region->size && size <= region->size - offset)
			return region->host + offset;
	}
	return NULL;
}
