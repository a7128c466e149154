/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Giving PCI drives access to memory, and taking it away. SPDK reports success for both whatever
 * the kernel has said, so each step is checked with vfio itself. For one thread at a time.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/*
 * A range is either whole units, or lies within one. SPDK keeps a translation for each unit or for
 * each page, and silently fails to unmap a range that has both kinds.
 */
#define IOMMU_UNIT ((size_t)2 << 20)

/* Before any client can have passed us a descriptor of vfio. */
void iommu_init(void);

/* Whether drives go through an IOMMU, with our own addresses. Nothing else here works without. */
bool iommu_is_usable(void);

/* Pins the pages that are in the range now. False if refused, and then nothing is left of it. */
bool iommu_map(void *start, size_t size);

/* For a range as it was mapped. If this is false, its addresses must never be used again. */
bool iommu_unmap(void *start, size_t size);
