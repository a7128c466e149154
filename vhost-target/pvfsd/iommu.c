/* SPDX-License-Identifier: BSD-3-Clause */
#include "iommu.h"

#include <glob.h>
#include <linux/vfio.h>

#include "spdk/env.h"

#define PAGE 4096

static int container = -1;

/* DPDK has opened it, and neither it nor SPDK hands it out. */
static int find_container(void)
{
	struct stat vfio, file;
	glob_t open_files;
	int found = -1;

	if (stat("/dev/vfio/vfio", &vfio) || glob("/proc/self/fd/*", 0, NULL, &open_files))
		return -1;
	for (size_t i = 0; i < open_files.gl_pathc && found < 0; i++) {
		const char *path = open_files.gl_pathv[i];

		if (!stat(path, &file) && S_ISCHR(file.st_mode) && file.st_rdev == vfio.st_rdev)
			found = (int)strtol(strrchr(path, '/') + 1, NULL, 10);
	}
	globfree(&open_files);
	return found;
}

static bool drives_use_our_addresses(void)
{
	void *sample = spdk_dma_malloc(1, 0, NULL);
	bool same = sample && spdk_vtophys(sample, NULL) == (uintptr_t)sample;

	spdk_dma_free(sample);
	return same;
}

void iommu_init(void)
{
	if (spdk_iommu_is_enabled() && drives_use_our_addresses())
		container = find_container();
}

bool iommu_is_usable(void)
{
	return container >= 0;
}

/*
 * vfio has no query. But it refuses a mapping over another with EEXIST, before it would find that
 * there is no page to pin at address 0. And it keeps a range only if all of it was mapped.
 */
static bool vfio_has(const void *address)
{
	const struct vfio_iommu_type1_dma_map probe = {
		.argsz = sizeof(probe),
		.flags = VFIO_DMA_MAP_FLAG_READ,
		.iova = (uintptr_t)address,
		.size = PAGE,
	};

	return ioctl(container, VFIO_IOMMU_MAP_DMA, &probe) && errno == EEXIST;
}

static bool spdk_translates(const void *start, size_t size)
{
	uint64_t contiguous = size;

	return spdk_vtophys(start, &contiguous) == (uintptr_t)start && contiguous == size;
}

static bool is_gone(const void *start)
{
	return !vfio_has(start) && spdk_vtophys(start, NULL) == SPDK_VTOPHYS_ERROR;
}

bool iommu_map(void *start, size_t size)
{
	if (!is_gone(start) || spdk_mem_register(start, size))
		return false;
	if (vfio_has(start) && spdk_translates(start, size))
		return true;
	spdk_mem_unregister(start, size);
	return false;
}

bool iommu_unmap(void *start, size_t size)
{
	return spdk_mem_unregister(start, size) == 0 && is_gone(start);
}
