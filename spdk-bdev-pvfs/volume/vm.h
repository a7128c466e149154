/* SPDX-License-Identifier: BSD-3-Clause */
/* A VM: what its volumes have in common. It exists while it has one. For the application thread. */
#pragma once

#include "pvfs/volume.h"
#include "sched/caps.h"

#define VM_DEFAULT_WEIGHT 100
#define VM_MAX_WEIGHT 10000

/* The times are Unix's. 0 is none. */
struct vm_backups {
	uint64_t last, expected_since, max_age_s;
};

struct vm {
	char name[PVFS_VM_NAME_MAX + 1];
	struct sched_vm sched;
	struct vm_backups backups;
	unsigned int references, inventory_index;
	TAILQ_ENTRY(vm) link;
};

/* Finds or makes the VM of that name, and holds it until vm_put(). */
struct vm *vm_get(const char *name, struct pvfs_error *error);
void vm_put(struct vm *vm);

/* NULL, with the reason, if no volume belongs to it. */
struct vm *vm_find(const char *name, struct pvfs_error *error);

/* All jobs are one tenant, with the least that a VM can be given. */
struct sched_vm *vm_job_tenant(void);

/* NULL gives the first. */
struct vm *vm_next(const struct vm *previous);

/* Adds the member vm, and the policy's. */
void vm_write(const struct vm *vm, struct spdk_json_write_ctx *w);

/* When its next backup is overdue, or 0. */
uint64_t vm_backup_due(const struct vm *vm);

const char *vm_priority_name(uint32_t priority);

/* In any letter case. SCHED_PRIORITIES if there is none of that name. */
uint32_t vm_priority_from_name(const char *name);
