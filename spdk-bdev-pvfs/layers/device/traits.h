/* SPDX-License-Identifier: BSD-3-Clause */
/* What a volume knows of the drive, or the drives, at its bottom. */
#pragma once

#include "medium.h"

/* The application thread's, but for `is_gone`. */
struct drive_traits {
	char bdev[PVFS_DEVICE_NAME_MAX + 1];
	char drive[PVFS_DEVICE_NAME_MAX + 1]; /* the physical one, for the scheduler */
	uint32_t block_size, physical_block_size;
	enum medium_kind medium;
	struct pci_drive pci;
	bool needs_dma; /* a guest's own buffers may go to a PCI drive */
	bool flushes_each_write;
	const atomic_bool *is_gone;
};

/* Adds the members of a listing that say how it is flushed. */
void drive_traits_describe(const struct drive_traits *traits, struct spdk_json_write_ctx *w);
