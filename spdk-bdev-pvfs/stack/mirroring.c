/* SPDX-License-Identifier: BSD-3-Clause */
#include "mirroring.h"

#include "drives.h"
#include "layers/device/file.h"
#include "layers/mirror/witness.h"
#include "pool/drain.h"
#include "spdk/bdev_private.h"
#include "spdk/env.h"
#include "spdk/util.h"
#include "support/clock.h"
#include "upkeep.h"

static int check_blocks(const struct member *member, uint32_t block_size, struct pvfs_error *error)
{
	if (member->device.block_size <= block_size)
		return 0;
	return pvfs_fail(
		error, -EINVAL,
		"bdev '%s' has sectors of %u bytes, and the pool's are %u: make a new pool with this drive first, and move the volumes there",
		member->name, member->device.block_size, block_size);
}

static int check_fits(const struct pool_stack *stack, const struct member *member,
		      struct pvfs_error *error)
{
	const struct pvfs_device *device = &member->device;
	uint32_t threads =
		spdk_min(spdk_env_get_core_count(),
			 stack->traits.pci.present ? stack->traits.pci.queues : UINT32_MAX);

	if (device->size < stack_end(stack))
		return pvfs_fail(error, -ENOSPC, "bdev '%s' has %lu MiB, and the pool needs %lu",
				 member->name, device->size / MIB(1),
				 spdk_divide_round_up(stack_end(stack), MIB(1)));
	if (device->pci.present && device->pci.queues < threads)
		return pvfs_fail(error, -EINVAL,
				 "bdev '%s' has %u queues, and the pool is served on %u cores",
				 member->name, device->pci.queues, threads);
	return check_blocks(member, stack->traits.block_size, error);
}

/* Whether it was never whole, or was our partner and has not gone on without us. */
static bool has_nothing_new(const struct pool_stack *stack, const struct label *label)
{
	const struct label *ours = stack->mirror ? &stack->mirror->label : &stack->single;

	return !(label->current >> label->half & 1) ||
	       (label->mirror == ours->mirror && !label_went_on_alone(label));
}

/* `stack` is NULL for a pool that is yet to be made. */
static int check_worthless(const struct pool_stack *stack, struct member *member, bool force,
			   struct pvfs_error *error)
{
	struct label label;
	int rc = label_read(member, MEMBER_PATIENCE_TICKS, &label, &(struct region_bits){ 0 },
			    error);

	if (rc == -ETIMEDOUT)
		return rc;
	if (force)
		return 0;
	if (rc || !stack || spdk_uuid_compare(&label.pool, &pool_identity(stack->pool)->uuid))
		return header_check_blank(member->own->device, member->name, member->device.size,
					  error);
	if (has_nothing_new(stack, &label))
		return 0;
	return pvfs_fail(
		error, -EEXIST,
		"bdev '%s' has a copy of this pool that may have gone on alone: use force to destroy it",
		member->name);
}

int mirroring_preview(const char *first, const char *bdev, bool force, uint64_t *size,
		      struct pvfs_error *error)
{
	const struct spdk_bdev *other = spdk_bdev_get_by_name(first);
	uint32_t block_size = other ? spdk_bdev_get_block_size(other) : UINT32_MAX;
	struct member *member = member_open(bdev, true, error);

	if (!member)
		return error->code;
	*size = member->device.size;

	int rc = check_blocks(member, block_size, error);

	/* The pool refuses one that is too small for this. */
	if (!rc && *size > MIB(1))
		rc = check_worthless(NULL, member, force, error);
	member_close(member);
	return rc;
}

struct member *mirroring_vet(struct pool_stack *stack, const char *bdev, bool force,
			     struct pvfs_error *error)
{
	struct member *member = member_open(bdev, true, error);

	if (!member)
		return NULL;
	if (check_fits(stack, member, error) || check_worthless(stack, member, force, error) ||
	    (member->device.file && !pool_is_sparse(stack->pool) &&
	     file_worker_allocate(member->device.file, error))) {
		member_close(member);
		return NULL;
	}
	return member;
}

/* Afterwards nothing has a channel to the former bottom. */
static void rebase(struct pool_stack *stack, struct layer *bottom)
{
	struct layer *top = stack_is_encrypted(stack) ? &stack->crypt.layer : bottom;

	stack->crypt.below = bottom;
	while (relay_lead_to(&stack->relay, top))
		fiber_sleep(BUSY_POLL_US);
	pool_rebase(stack->pool, top);
}

static void drop_mirror(struct pool_stack *stack)
{
	struct mirror *mirror = stack->mirror;

	stack->single = mirror->label;
	stack->plain_scrub = (struct scrub_record){ 0 };
	stack->mirror = NULL;
	stack->drive = mirror->members[source_in(mirror, mirror->roles)];
	mirror_close(mirror, true);
	stack->single.generation++;
	witness_remove(stack->witness_folder, &stack->single.pool);
}

int mirroring_end(struct pool_stack *stack, struct pvfs_error *error)
{
	if (!stack->mirror)
		return 0;
	upkeep_interrupt(stack);
	if (mirror_make_single(stack->mirror, error))
		return error->code;

	struct member *kept =
		stack->mirror->members[source_in(stack->mirror, stack->mirror->roles)];

	/* The guests' RAM is pinned only for a pool that was opened on one PCI drive. */
	kept->device.copies_all =
		kept->device.pci.present && !stack_is_encrypted(stack) && !stack->traits.needs_dma;
	rebase(stack, &kept->device.layer);
	drop_mirror(stack);
	drives_follow_members(stack);
	return 0;
}

static int join(struct pool_stack *stack, struct member *member, const struct label *own,
		const struct region_bits *lacking, struct pvfs_error *error)
{
	upkeep_interrupt(stack);
	drives_watch(stack, member);
	if (mirror_join(stack->mirror, member, own, lacking, error))
		return error->code;
	drives_follow_members(stack);
	return 0;
}

int mirroring_attach(struct pool_stack *stack, struct member *member, struct pvfs_error *error)
{
	if (mirroring_end(stack, error)) {
		member_close(member);
		return error->code;
	}
	upkeep_interrupt(stack);

	struct mirror_options options = drives_mirror_options(stack);
	struct label facts = { .pool = pool_identity(stack->pool)->uuid,
			       .generation = stack->single.generation,
			       .sequence = drives_disk_sequence(stack),
			       .block_size = stack->traits.block_size };

	stack->mirror = mirror_begin(stack->drive, &facts, &options);
	stack->drive = NULL;
	if (mirror_start(stack->mirror, error)) {
		drop_mirror(stack);
		member_close(member);
		return error->code;
	}
	rebase(stack, &stack->mirror->layer);
	if (join(stack, member, NULL, NULL, error) == 0)
		return 0;
	mirroring_end(stack, &(struct pvfs_error){ 0 });
	return error->code;
}

static bool is_claimed(const char *name)
{
	const struct spdk_bdev *bdev = spdk_bdev_get_by_name(name);

	return bdev && bdev_is_claimed(bdev);
}

int mirroring_release(struct pool_stack *stack, const char *bdev, struct pvfs_error *error)
{
	struct member *member = drives_find(stack, bdev);

	if (mirror_release(stack->mirror, member, error))
		return error->code;
	for (int poll = 0; member && poll < BUSY_POLLS && is_claimed(bdev); poll++)
		fiber_sleep(BUSY_POLL_US);
	return 0;
}

bool mirroring_retry_is_due(const struct pool_stack *stack)
{
	const struct mirror *mirror = stack->mirror;

	return mirror && !(mirror->members[0] && mirror->members[1]) && !stack->is_gone &&
	       clock_now_ns() >= stack->retry_at_ns;
}

int mirroring_rejoin(struct pool_stack *stack, const char *bdev, struct pvfs_error *error)
{
	struct member *member = member_open(bdev, true, error);
	struct region_bits lacking = { 0 };
	struct label own;

	if (!member)
		return error->code;
	if (judge_returning(member, &stack->mirror->label, &own, &lacking, error) ||
	    check_fits(stack, member, error)) {
		member_close(member);
	} else if (join(stack, member, &own, &lacking, error) == 0) {
		upkeep_resync(stack);
		return 0;
	}
	drives_retry_later(stack);
	return error->code;
}
