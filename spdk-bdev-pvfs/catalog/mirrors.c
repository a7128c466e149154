/* SPDX-License-Identifier: BSD-3-Clause */
#include "mirrors.h"

#include "online.h"
#include "pools.h"
#include "spdk/log.h"
#include "stack/mirroring.h"
#include "stack/upkeep.h"
#include "state.h"
#include "support/own_rpc.h"
#include "wakeup.h"

static struct base *base_named(struct pool_record *record, const char *bdev)
{
	if (strcmp(record->base.bdev, bdev) == 0)
		return &record->base;
	return record->mirror.bdev && strcmp(record->mirror.bdev, bdev) == 0 ? &record->mirror :
									       NULL;
}

static struct base *missing_base(struct pool_record *record)
{
	if (!pool_lacks_drive(record))
		return NULL;
	return drives_find(record->stack, record->base.bdev) ? &record->mirror : &record->base;
}

bool pool_lacks_drive(const struct pool_record *record)
{
	return record->stack && record->mirror.bdev && !mirror_has_both(record->stack->mirror);
}

static int rejoin(struct pool_record *record, struct base *base, struct pvfs_error *error)
{
	int rc = base_remake(base, error) ?: mirroring_rejoin(record->stack, base->bdev, error);
	const struct spdk_bdev *bdev = spdk_bdev_get_by_name(base->bdev);
	char method[64];

	/* It has the disk that was there before it was plugged in anew, and is made again. */
	if (rc == -ESTALE && bdev) {
		snprintf(method, sizeof(method), "bdev_%s_delete", spdk_bdev_get_module_name(bdev));
		if (strcmp(method, "bdev_uring_delete") == 0 ||
		    strcmp(method, "bdev_aio_delete") == 0)
			free(own_rpc_on(method, base->bdev));
	}
	if (rc)
		return rc;
	SPDK_NOTICELOG("pool %s has bdev %s again\n", record->name, base->bdev);
	pool_remember_bases(record);
	catalog.state_is_stale = true;
	return 0;
}

void pool_retry_drive(struct pool_record *record)
{
	struct base *base = missing_base(record);
	struct pvfs_error error;

	if (!base || !mirroring_retry_is_due(record->stack) || !rejoin(record, base, &error))
		return;
	/* Its requests still hang, and the first reason says so better. */
	if (error.code == -EBUSY && record->stack->absence.code == -EIO)
		return;
	if (strcmp(error.text, record->stack->absence.text) != 0)
		SPDK_WARNLOG("pool %s lacks a drive: %s\n", record->name, error.text);
	record->stack->absence = error;
}

/* The record is left with the other as its only one. The state file is saved, or nothing changes.
 */
static int forget_base(struct pool_record *record, struct base *base, struct pvfs_error *error)
{
	struct base first = record->base, second = record->mirror, forgotten = *base;

	record->base = base == &record->base ? second : first;
	record->base.device = first.device;
	record->mirror = (struct base){ 0 };
	if (state_save(error)) {
		record->base = first;
		record->mirror = second;
		return error->code;
	}
	free(forgotten.bdev);
	free(forgotten.recipe);
	return 0;
}

static int detach_while_online(struct pool_record *record, struct base *base,
			       struct pvfs_error *error)
{
	/* Guests would wait for a state folder that cannot be written. */
	if (state_save(error) || mirroring_release(record->stack, base->bdev, error) ||
	    forget_base(record, base, error))
		return error->code;
	return mirroring_end(record->stack, error);
}

static int detach_while_offline(struct pool_record *record, struct base *base,
				struct pvfs_error *error)
{
	const struct base *kept = base == &record->base ? &record->mirror : &record->base;
	struct pool_stack *stack =
		base_remake(kept, error) ? NULL : pool_open_half(record, kept, error);
	struct pvfs_error why;

	if (!stack)
		return error->code;
	if (forget_base(record, base, error) || stack_start(stack, error)) {
		stack_close(stack, false);
		return error->code;
	}
	SPDK_WARNLOG("pool %s goes on with bdev %s, without what only its other drive had\n",
		     record->name, record->base.bdev);
	pool_attach_stack(record, stack);
	if (pool_match_records(record, &why))
		SPDK_ERRLOG("pool %s has a volume that cannot be served: %s\n", record->name,
			    why.text);
	catalog.state_is_stale = true;
	reconcile_soon();
	return 0;
}

static int fail_not_a_drive(const struct pool_record *record, const char *bdev,
			    struct pvfs_error *error)
{
	return pvfs_fail(error, -ENODEV, "bdev '%s' is not a drive of pool '%s'", bdev,
			 record->name);
}

int catalog_detach_drive(struct pool_record *record, const char *bdev, bool accepts_loss,
			 struct pvfs_error *error)
{
	struct base *base = base_named(record, bdev);

	if (!base)
		return fail_not_a_drive(record, bdev, error);
	if (!record->mirror.bdev)
		return pvfs_fail(error, -EBUSY, "bdev '%s' is the only drive of pool '%s'", bdev,
				 record->name);
	if (record->stack)
		return detach_while_online(record, base, error);
	if (!accepts_loss)
		return pvfs_fail(error, -ESTALE, "pool '%s' is offline: %s", record->name,
				 record->why.text);
	return detach_while_offline(record, base, error);
}

static int add_drive(struct pool_record *record, struct member *member, struct pvfs_error *error)
{
	char *bdev = strdup(member->name);

	if (!bdev) {
		member_close(member);
		return pvfs_fail(error, -ENOMEM, "out of memory");
	}
	if (mirroring_attach(record->stack, member, error)) {
		free(bdev);
		return error->code;
	}
	record->mirror.bdev = bdev;
	pool_remember_bases(record);
	if (state_save(error) == 0)
		return 0;

	struct base unsaved = record->mirror;
	struct pvfs_error ignored;

	record->mirror = (struct base){ 0 };
	if (mirroring_release(record->stack, bdev, &ignored) == 0)
		mirroring_end(record->stack, &ignored);
	free(unsaved.bdev);
	free(unsaved.recipe);
	return error->code;
}

static int attach_new(struct pool_record *record, const struct attachment *attachment,
		      struct base *replaced, struct pvfs_error *error)
{
	if (record->mirror.bdev && !replaced)
		return pvfs_fail(error, -EBUSY,
				 "pool '%s' has two drives already: replace or detach one",
				 record->name);

	struct member *member =
		mirroring_vet(record->stack, attachment->bdev, attachment->force, error);

	if (!member)
		return error->code;
	if (replaced && catalog_detach_drive(record, replaced->bdev, false, error)) {
		member_close(member);
		return error->code;
	}
	return add_drive(record, member, error);
}

static int attach(struct pool_record *record, const struct attachment *attachment,
		  struct pvfs_error *error)
{
	struct base *known = base_named(record, attachment->bdev), *missing = missing_base(record);
	struct base *replaced =
		attachment->replaces ? base_named(record, attachment->replaces) : missing;

	if (attachment->replaces && !replaced)
		return fail_not_a_drive(record, attachment->replaces, error);
	if (!known)
		return attach_new(record, attachment, replaced, error);
	if (known != missing) {
		if (record->stack->mirror && mirror_needs_sync(record->stack->mirror))
			return 0;
		return pvfs_fail(error, -EEXIST, "bdev '%s' is a drive of pool '%s' already",
				 attachment->bdev, record->name);
	}

	int rc = rejoin(record, known, error);

	/* Another drive has taken its place. */
	if (rc == -ENOENT || rc == -EXDEV || rc == -EUCLEAN)
		return spdk_bdev_get_by_name(known->bdev) ?
			       attach_new(record, attachment, known, error) :
			       rc;
	return rc;
}

int catalog_attach_drive(struct pool_record *record, const struct attachment *attachment,
			 uint64_t *job, struct pvfs_error *error)
{
	if (!pool_if_online(record, error) || attach(record, attachment, error))
		return error->code;
	*job = upkeep_resync(record->stack);
	return 0;
}
