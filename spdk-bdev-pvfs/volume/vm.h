/* SPDX-License-Identifier: BSD-3-Clause */
/* A VM: what its volumes have in common. It exists while it has one. For the application thread. */
#pragma once

#include "pvfs/volume.h"

#define VM_DEFAULT_WEIGHT 100
#define VM_MAX_WEIGHT 10000

enum vm_priority { VM_PRIORITY_UNSET, VM_PRIORITY_HIGH, VM_PRIORITY_NORMAL, VM_PRIORITY_LOW };

/* Zero in a member leaves that setting as it is. */
struct vm_policy {
	enum vm_priority priority;
	uint32_t weight;
};

struct vm {
	char name[PVFS_VM_NAME_MAX + 1];
	struct vm_policy policy;
	unsigned int references;
	TAILQ_ENTRY(vm) link;
};

/* Finds or makes the VM of that name, and holds it until vm_put(). */
struct vm *vm_get(const char *name, struct pvfs_error *error);
void vm_put(struct vm *vm);

/* NULL gives the first. */
struct vm *vm_next(const struct vm *previous);

void vm_set_policy(struct vm *vm, const struct vm_policy *policy);

/* Adds the members vm, priority and weight. */
void vm_write(const struct vm *vm, struct spdk_json_write_ctx *w);

/* In any letter case. VM_PRIORITY_UNSET if there is none of that name. */
enum vm_priority vm_priority_from_name(const char *name);
