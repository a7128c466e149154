/* SPDX-License-Identifier: BSD-3-Clause */
#include "volume_changes.h"

#include "online.h"
#include "snapshot_names.h"
#include "state.h"

struct identity {
	char name[PVFS_NAME_MAX + 1];
	struct vm *vm;
	struct pvfs_grant grant;
	bool thin;
};

static struct identity identity_of(const struct volume_record *record)
{
	struct identity identity = { .vm = record->vm,
				     .grant = record->grant,
				     .thin = record->thin };

	memcpy(identity.name, record->name, sizeof(identity.name));
	return identity;
}

static void set_identity(struct volume_record *record, const struct identity *identity)
{
	memcpy(record->name, identity->name, sizeof(record->name));
	record->vm = identity->vm;
	record->grant = identity->grant;
	record->thin = identity->thin;
}

static int save(struct volume_record *record, struct pvfs_error *error)
{
	if (!record->pool)
		return state_save(error);

	struct disk_entry entry = record->disk->entry;

	memcpy(entry.name, record->name, sizeof(entry.name));
	memcpy(entry.vm, record->vm->name, sizeof(entry.vm));
	entry.thin = record->thin;
	if (disk_edit(record->pool->stack->pool, record->disk, &entry, error))
		return error->code;
	state_save_or_warn();
	return 0;
}

/* The socket comes first, since its path may be refused. Nobody else may use it meanwhile. */
static int reopen_as(struct volume_record *record, const struct identity *identity,
		     struct pvfs_error *error)
{
	volume_take_offline(record);
	set_identity(record, identity);
	if (volume_bring_online(record) == 0)
		return 0;
	*error = record->why;
	return error->code;
}

static int apply(struct volume_record *record, const struct identity *to, struct pvfs_error *error)
{
	struct identity before = identity_of(record);
	bool reopens = to->vm != before.vm || strcmp(to->name, before.name) != 0;

	if (reopens && (refuse_if_attached(record, error) || refuse_if_waiting(record, error)))
		return error->code;
	record->thin = to->thin;
	if ((!reopens || reopen_as(record, to, error) == 0) && save(record, error) == 0)
		return 0;
	if (reopens)
		volume_take_offline(record);
	set_identity(record, &before);
	return reopens ? volume_reopen(record, error->code, error) : error->code;
}

int catalog_change_volume(const struct volume_change *change, struct pvfs_error *error)
{
	struct volume_record *record = volume_record_find(change->name, error);

	if (!record || ((record->pool || change->has_thin) && !disk_if_at_rest(record, error)))
		return error->code;

	struct identity to = identity_of(record);
	struct vm *old = record->vm;

	if (change->new_name && strcmp(change->new_name, to.name) != 0) {
		if (volume_name_check_free(change->new_name, error) ||
		    snapshot_name_check_free(change->new_name, NULL, error))
			return error->code;
		snprintf(to.name, sizeof(to.name), "%s", change->new_name);
	}
	if (change->has_thin)
		to.thin = change->thin;
	to.vm = vm_get(change->vm ?: old->name, error);
	if (!to.vm)
		return error->code;
	/* The old VM's QEMU has no more right to it. */
	if (to.vm != old)
		to.grant = (struct pvfs_grant){ 0 };

	int rc = apply(record, &to, error);

	vm_put(rc ? to.vm : old);
	return rc;
}
