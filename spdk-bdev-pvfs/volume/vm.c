/* SPDX-License-Identifier: BSD-3-Clause */
#include "vm.h"

static TAILQ_HEAD(, vm) vms = TAILQ_HEAD_INITIALIZER(vms);

static const char *const priority_names[SCHED_PRIORITIES] = { "high", "normal", "low" };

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

	vm = vm_find(name, &(struct pvfs_error){ 0 });
	if (vm) {
		vm->references++;
		return vm;
	}

	vm = calloc(1, sizeof(*vm));
	if (!vm) {
		pvfs_fail(error, -ENOMEM, "out of memory");
		return NULL;
	}
	memcpy(vm->name, name, strlen(name));
	sched_vm_set(&vm->sched,
		     &(struct sched_policy){ .priority = vm_priority_from_name("normal"),
					     .weight = VM_DEFAULT_WEIGHT });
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

struct vm *vm_find(const char *name, struct pvfs_error *error)
{
	struct vm *vm;

	TAILQ_FOREACH(vm, &vms, link) {
		if (strcmp(vm->name, name) == 0)
			return vm;
	}
	pvfs_fail(error, -ENODEV, "no volume belongs to a VM '%s'", name);
	return NULL;
}

struct sched_vm *vm_job_tenant(void)
{
	static struct sched_vm tenant;

	if (!tenant.weight)
		sched_vm_set(&tenant, &(struct sched_policy){ .priority = SCHED_PRIORITIES - 1,
							      .weight = 1 });
	return &tenant;
}

struct vm *vm_next(const struct vm *previous)
{
	return previous ? TAILQ_NEXT(previous, link) : TAILQ_FIRST(&vms);
}

void vm_write(const struct vm *vm, struct spdk_json_write_ctx *w)
{
	spdk_json_write_named_string(w, "vm", vm->name);
	spdk_json_write_named_string(w, "priority", priority_names[vm->sched.priority]);
	spdk_json_write_named_uint32(w, "weight", vm->sched.weight);
	spdk_json_write_named_uint32(w, "max_iops", vm->sched.max_iops);
	spdk_json_write_named_uint32(w, "max_mbps", vm->sched.max_mbps);
	spdk_json_write_named_uint32(w, "latency_target_us", vm->sched.latency_us);
}

uint64_t vm_backup_due(const struct vm *vm)
{
	const struct vm_backups *backups = &vm->backups;

	return backups->max_age_s ?
		       (backups->last ?: backups->expected_since) + backups->max_age_s :
		       0;
}

const char *vm_priority_name(uint32_t priority)
{
	return priority_names[priority];
}

uint32_t vm_priority_from_name(const char *name)
{
	uint32_t priority = 0;

	while (priority < SCHED_PRIORITIES && strcasecmp(name, priority_names[priority]) != 0)
		priority++;
	return priority;
}
