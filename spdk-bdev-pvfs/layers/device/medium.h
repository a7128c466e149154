/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What lies at the bottom of a stack of bdevs, and so how a flush can reach it.
 *
 * A bdev's own word is not enough. uring has no flush and claims to have no cache; aio flushes
 * by blocking its reactor; NVMe acknowledges flushes unsent unless an option is set.
 */
#pragma once

#include <limits.h>

#include "pvfs/volume.h"
#include "remote/lease.h"
#include "spdk/bdev.h"

#define MEDIUM_MAX_DEPTH 16
#define MEDIUM_NVME_NAME_SIZE 260

enum medium_kind {
	MEDIUM_MEMORY, /* nothing outlives the process, so a flush has nothing to do */
	MEDIUM_FILE,   /* a file or a kernel block device, which we flush ourselves */
	MEDIUM_DRIVE,  /* a flush that is sent down the stack arrives */
};

/* An NVMe drive on this host's PCI bus. All zeros for any other medium. */
struct pci_drive {
	bool present;
	uint32_t queues;
	int32_t numa_node; /* or SPDK_ENV_NUMA_ID_ANY */
};

struct medium {
	enum medium_kind kind;
	struct spdk_bdev *layers[MEDIUM_MAX_DEPTH]; /* from the top */
	unsigned int depth;
	bool read_only; /* opened so by its bdev */
	bool is_null;	/* a read fills no buffer */
	bool is_nvme, is_uring;
	bool has_volatile_cache; /* an NVMe drive or target, which can lose it while we run */
	char nvme_name[MEDIUM_NVME_NAME_SIZE]; /* see medium_nvme_name() */
	struct pci_drive pci;
	const struct lease_ops *remote;	     /* if other hosts reach it too */
	char name[PVFS_DEVICE_NAME_MAX + 1]; /* of the lowest bdev, or of its NVMe controller */
	char path[PATH_MAX];		     /* of a MEDIUM_FILE */
};

/* A PCI address, or else the NQN that all paths to one target have. */
const char *medium_nvme_name(struct spdk_nvme_ctrlr *controller);

/* Fails for a stack where we cannot be sure that flushes arrive. */
int medium_find(struct spdk_bdev *bdev, struct medium *medium, struct pvfs_error *error);
