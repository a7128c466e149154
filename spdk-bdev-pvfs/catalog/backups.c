/* SPDX-License-Identifier: BSD-3-Clause */
#include "backups.h"

#include "state.h"

static int change(struct vm *vm, struct vm_backups backups, struct pvfs_error *error)
{
	struct vm_backups before = vm->backups;

	vm->backups = backups;
	if (state_save(error) == 0)
		return 0;
	vm->backups = before;
	return error->code;
}

int catalog_note_backup(const char *name, struct pvfs_error *error)
{
	struct vm *vm = vm_find(name, error);

	if (!vm)
		return error->code;

	struct vm_backups backups = vm->backups;

	backups.last = (uint64_t)time(NULL);
	return change(vm, backups, error);
}

int catalog_expect_backups(const char *name, uint64_t max_age_s, struct pvfs_error *error)
{
	struct vm *vm = vm_find(name, error);

	if (!vm)
		return error->code;

	struct vm_backups backups = vm->backups;

	if (!backups.max_age_s)
		backups.expected_since = (uint64_t)time(NULL);
	backups.max_age_s = max_age_s;
	return change(vm, backups, error);
}
