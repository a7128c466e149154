/* SPDX-License-Identifier: BSD-3-Clause */
#include "tripwire.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fault.h"
#include "iommu.h"

#define NO_ACCESS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static int userfault = -1;

bool tripwire_is_usable(void)
{
	struct uffdio_api api = {
		.api = UFFD_API,
		.features = UFFD_FEATURE_SIGBUS | UFFD_FEATURE_MINOR_SHMEM |
			    UFFD_FEATURE_MINOR_HUGETLBFS,
	};

	if (userfault >= 0)
		return true;

	/* For faults in user mode, it takes no privilege. */
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);

	if (fd >= 0 && ioctl(fd, UFFDIO_API, &api))
		close(fd);
	else
		userfault = fd;
	return userfault >= 0;
}

/* In the handler of SIGBUS. False if the file has no page to give there either. */
static bool trip(void *context, void *address)
{
	struct tripwire *wire = context;
	const struct uffdio_range all = { (uintptr_t)wire->start, wire->size };
	uint8_t *page = (uint8_t *)address - ((uintptr_t)address & (wire->page_size - 1));

	/* First, so that a thread which finds the new page there also finds the flag set. */
	wire->tripped = true;
	ioctl(userfault, UFFDIO_UNREGISTER, &all);
	return madvise(page, wire->page_size, MADV_POPULATE_WRITE) == 0;
}

static uint8_t *map_aligned(int fd, size_t size, size_t alignment)
{
	uint8_t *room = mmap(NULL, size + alignment, PROT_NONE, NO_ACCESS, -1, 0);

	if (room == MAP_FAILED)
		return NULL;

	size_t lead = alignment - (uintptr_t)room % alignment;

	if (mmap(room + lead, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE | MAP_FIXED,
		 fd, 0) == MAP_FAILED) {
		munmap(room, size + alignment);
		return NULL;
	}
	munmap(room, lead);
	if (lead < alignment)
		munmap(room + lead + size, alignment - lead);
	return room + lead;
}

bool tripwire_open(struct tripwire *wire, int fd, size_t size, size_t page_size)
{
	uint8_t *start = map_aligned(fd, size, page_size > IOMMU_UNIT ? page_size : IOMMU_UNIT);
	struct uffdio_register watch = {
		.range = { (uintptr_t)start, size },
		.mode = UFFDIO_REGISTER_MODE_MISSING | UFFDIO_REGISTER_MODE_MINOR,
	};

	if (!start)
		return false;
	*wire = (struct tripwire){ .start = start, .size = size, .page_size = page_size };
	madvise(start, size, MADV_DONTDUMP);
	if (ioctl(userfault, UFFDIO_REGISTER, &watch) == 0)
		wire->guard = fault_guard_add_mending(start, size, &wire->lost, trip, wire);
	if (!wire->guard)
		munmap(start, size);
	return wire->guard;
}

bool tripwire_arm(const struct tripwire *wire, size_t offset, size_t size)
{
	struct uffdio_continue pages = { .range = { (uintptr_t)wire->start + offset, size } };

	return ioctl(userfault, UFFDIO_CONTINUE, &pages) == 0;
}

void tripwire_disarm(const struct tripwire *wire, size_t offset, size_t size)
{
	madvise(wire->start + offset, size, MADV_DONTNEED);
}

void tripwire_close(struct tripwire *wire, bool keep_addresses)
{
	fault_guard_remove(wire->guard);
	if (keep_addresses)
		(void)!mmap(wire->start, wire->size, PROT_NONE, NO_ACCESS | MAP_FIXED, -1, 0);
	else
		munmap(wire->start, wire->size);
}
