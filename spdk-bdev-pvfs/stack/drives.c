/* SPDX-License-Identifier: BSD-3-Clause */
#include "drives.h"

#include "layers/mirror/roles.h"
#include "layers/mirror/witness.h"
#include "spdk/string.h"
#include "spdk/util.h"
#include "support/clock.h"

#define SECOND_NS UINT64_C(1000000000)
#define LONGEST_RETRY_NS (600 * SECOND_NS)
#define FORGIVEN_AFTER_NS (3600 * SECOND_NS)

static void on_removal(void *context, struct member *member)
{
	struct pool_stack *stack = context;

	if (!stack->mirror || !mirror_give_up(stack->mirror, member, "it was removed")) {
		stack->is_gone = true;
		stack->on_change();
	}
}

void drives_watch(struct pool_stack *stack, struct member *member)
{
	member->on_removal = on_removal;
	member->context = stack;
}

void drives_retry_later(struct pool_stack *stack)
{
	bool is_forgiven = clock_now_ns() > stack->retry_at_ns + FORGIVEN_AFTER_NS;

	stack->retry_pause_ns = is_forgiven || !stack->retry_pause_ns ?
					SECOND_NS :
					spdk_min(2 * stack->retry_pause_ns, LONGEST_RETRY_NS);
	stack->retry_at_ns = clock_now_ns() + stack->retry_pause_ns;
}

static void on_departure(void *context)
{
	struct pool_stack *stack = context;

	stack->absence = stack->mirror->absence;
	drives_retry_later(stack);
	stack->on_change();
}

struct mirror_options drives_mirror_options(struct pool_stack *stack)
{
	return (struct mirror_options){ .name = stack->name,
					.witness_folder = stack->witness_folder,
					.on_departure = on_departure,
					.context = stack };
}

/* `second` may be NULL. */
static struct drive_traits traits_of(const struct member *first, const struct member *second)
{
	struct drive_traits traits = device_traits(&first->device);
	struct drive_traits other = second ? device_traits(&second->device) : traits;

	traits.block_size = spdk_max(traits.block_size, other.block_size);
	traits.physical_block_size =
		spdk_max(traits.physical_block_size, other.physical_block_size);
	traits.flushes_each_write |= other.flushes_each_write;
	if (other.pci.present && (!traits.pci.present || other.pci.queues < traits.pci.queues))
		traits.pci = other.pci;
	return traits;
}

static void set_traits(struct pool_stack *stack, const struct member *first,
		       const struct member *second, bool copies)
{
	stack->traits = traits_of(first, second);
	stack->traits.needs_dma &= !copies;
	stack->traits.is_gone = &stack->is_gone;
}

void drives_follow_members(struct pool_stack *stack)
{
	const struct member *first = stack_member_at(stack, 0), *second = stack_member_at(stack, 1);
	struct drive_traits now = traits_of(first ?: second, second);
	struct pool_base *base = &stack->pool->base;

	memcpy(stack->traits.bdev, now.bdev, sizeof(now.bdev));
	stack->traits.medium = now.medium;
	stack->traits.flushes_each_write = now.flushes_each_write;
	if (now.pci.present && !stack->traits.pci.present)
		stack->traits.pci = now.pci;
	base->wants_trims = (first && device_wants_trims(&first->device)) ||
			    (second && device_wants_trims(&second->device));
	if (base->writes_last &&
	    ((first && !first->device.is_nvme) || (second && !second->device.is_nvme)))
		base->writes_last = false;
}

int drives_open_one(struct pool_stack *stack, const char *bdev, bool is_new, bool accepts_loss,
		    bool is_encrypted, struct pvfs_error *error)
{
	struct label *label = &stack->single;

	stack->drive = member_open(bdev, false, error);
	if (!stack->drive)
		return error->code;
	drives_watch(stack, stack->drive);
	set_traits(stack, stack->drive, NULL, is_encrypted);
	if (!is_new && judge_single(stack->drive, accepts_loss, label, error))
		return error->code;
	if (label->generation && (accepts_loss || !label_sequence_holds(label, stack->drive)))
		label->sequence = (uint32_t)random_id();
	return 0;
}

static void open_candidate(const struct drive_choice *choice, struct candidate *candidate)
{
	candidate->why = choice->absence;
	if (choice->absence.code)
		return;
	for (int poll = 0; poll < BUSY_POLLS; poll++) {
		candidate->member = member_open(choice->bdev, false, &candidate->why);
		if (candidate->member || candidate->why.code != -EBUSY)
			break;
		fiber_sleep(BUSY_POLL_US);
	}
}

int drives_open_pair(struct pool_stack *stack, const struct drive_choice choices[2],
		     const struct spdk_uuid *pool, struct pvfs_error *error)
{
	struct candidate pair[2] = { 0 };
	struct region_bits dirty = { 0 };

	for (int i = 0; i < 2; i++)
		open_candidate(&choices[i], &pair[i]);
	if (judge_pair(pair, pool, stack->witness_folder, &dirty, error))
		return error->code;
	set_traits(stack, pair[0].member ?: pair[1].member, pair[1].member, true);

	struct mirror_options options = drives_mirror_options(stack);

	stack->mirror = mirror_open(pair, &dirty, &options);
	stack->may_differ = stack->mirror->roles & ROLES_SETTLING;
	stack->traits.block_size = stack->mirror->layer.block_size;
	for (int i = 0; i < 2; i++) {
		if (!pair[i].member) {
			stack->absence = pair[i].why;
			continue;
		}
		drives_watch(stack, pair[i].member);
		if (pair[i].member->device.removed)
			on_removal(stack, pair[i].member);
	}
	return 0;
}

static int write_single_label(struct pool_stack *stack, struct pvfs_error *error)
{
	stack->single.is_single = true;
	stack->single.current = (uint8_t)(1U << stack->drive->half);
	stack->single.generation++;
	for (unsigned int copy = 0; copy < LABEL_COPIES; copy++) {
		struct member_call *call =
			label_write(stack->drive, copy, &stack->single, &(struct region_bits){ 0 });
		int rc = member_call_wait(call, UINT_MAX, NULL);

		member_call_forget(call);
		if (rc)
			return pvfs_fail(error, rc, "cannot write to the pool on bdev '%s': %s",
					 stack->drive->name, spdk_strerror(-rc));
	}
	witness_remove(stack->witness_folder, &stack->single.pool);
	return 0;
}

int drives_start(struct pool_stack *stack, struct pvfs_error *error)
{
	if (stack->mirror)
		return mirror_start(stack->mirror, error);
	return stack->single.generation ? write_single_label(stack, error) : 0;
}

void drives_close(struct pool_stack *stack)
{
	if (stack->mirror)
		mirror_close(stack->mirror, false);
	else if (stack->drive)
		member_close(stack->drive);
}

struct member *drives_find(const struct pool_stack *stack, const char *bdev)
{
	for (unsigned int i = 0; i < 2; i++) {
		struct member *member = stack_member_at(stack, i);

		if (member && strcmp(member->name, bdev) == 0)
			return member;
	}
	return NULL;
}

uint64_t drives_size(const struct pool_stack *stack)
{
	uint64_t size = UINT64_MAX;

	for (unsigned int i = 0; i < 2; i++) {
		if (stack_member_at(stack, i))
			size = spdk_min(size, stack_member_at(stack, i)->device.size);
	}
	return size;
}

uint64_t drives_disk_sequence(const struct pool_stack *stack)
{
	if (stack->mirror)
		return stack->mirror->label.sequence;
	return stack->single.generation ? stack->single.sequence : stack->drive->disk_sequence;
}
