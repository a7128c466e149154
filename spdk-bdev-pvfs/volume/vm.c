/* SPDX-License-Identifier: BSD-3-Clause */
#include "vm.h"

static TAILQ_HEAD(, vm) vms = TAILQ_HEAD_INITIALIZER(vms);

static const char *const priority_names[] = {
	[VM_PRIORITY_HIGH] = "high",
	[VM_PRIORITY_NORMAL] = "normal",
	[VM_PRIORITY_LOW] = "low",
};

static bool vm_name_is_valid(const char *name)
{
	size_t length = 0;

	for (; name[length]; length++) {
		if ((unsigned char)name[length] < ' ' || name[length] == 0x7f)
			return false;
	}
	return length > 0 && length <= PVFS_VM_NAME_MAX;
}

struct vm *vm_get(const char *name, struct pvfs_error *error)
{
	struct vm *vm;

	if (!vm_name_is_valid(name)) {
		pvfs_fail(error, -EINVAL, "'vm' must be 1 to %d bytes, without control characters",
			  PVFS_VM_NAME_MAX);
		return NULL;
	}

	TAILQ_FOREACH(vm, &vms, link) {
		if (strcmp(vm->name, name) == 0) {
			vm->references++;
			return vm;
		}
	}

	vm = calloc(1, sizeof(*vm));
	if (!vm) {
		pvfs_fail(error, -ENOMEM, "out of memory");
		return NULL;
	}
	memcpy(vm->name, name, strlen(name));
	vm->policy = (struct vm_policy){ VM_PRIORITY_NORMAL, VM_DEFAULT_WEIGHT };
	vm->references = 1;
	TAILQ_INSERT_TAIL(&vms, vm, link);
	return vm;
}

void vm_put(struct vm *vm)
{
	if (--vm->references == 0) {
		TAILQ_REMOVE(&vms, vm, link);
		free(vm);
	}
}

void vm_set_policy(struct vm *vm, const struct vm_policy *policy)
{
	if (policy->priority)
		vm->policy.priority = policy->priority;
	if (policy->weight)
		vm->policy.weight = policy->weight;
}

struct vm *vm_next(const struct vm *previous)
{
	return previous ? TAILQ_NEXT(previous, link) : TAILQ_FIRST(&vms);
}

void vm_write(const struct vm *vm, struct spdk_json_write_ctx *w)
{
	spdk_json_write_named_string(w, "vm", vm->name);
	spdk_json_write_named_string(w, "priority", priority_names[vm->policy.priority]);
	spdk_json_write_named_uint32(w, "weight", vm->policy.weight);
}

enum vm_priority vm_priority_from_name(const char *name)
{
	for (enum vm_priority priority = VM_PRIORITY_HIGH; priority <= VM_PRIORITY_LOW;
	     priority++) {
		if (strcasecmp(name, priority_names[priority]) == 0)
			return priority;
	}
	return VM_PRIORITY_UNSET;
}
