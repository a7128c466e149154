/* SPDX-License-Identifier: BSD-3-Clause */
#include "mirror.h"

#include "channel.h"
#include "keeper.h"
#include "map/memory.h"
#include "roles.h"
#include "spdk/string.h"
#include "spdk/util.h"
#include "support/random.h"
#include "witness.h"

#define LEAST_REGION_SHIFT 22
#define POLL_US 1000

static struct mirror *mirror_new(const struct label *label, const struct mirror_options *options)
{
	struct mirror *mirror = memory_allocate(sizeof(*mirror));

	mirror->label = *label;
	mirror->region_shift = label->region_shift;
	mirror->primary = label->primary;
	mirror->name = options->name;
	mirror->witness_folder = options->witness_folder;
	mirror->on_departure = options->on_departure;
	mirror->context = options->context;
	fiber_lock_init(&mirror->lock);
	channels_register(mirror, label->block_size);
	return mirror;
}

static void add_current(struct mirror *mirror, struct member *member)
{
	unsigned int half = 1U << member->half;

	mirror->members[member->half] = member;
	mirror->roles |= ROLES_RECEIVING(half) | ROLES_CURRENT(half);
}

/* A drive that was plugged in anew may lack writes that the guests have yet to flush. */
static unsigned int intact_halves(const struct mirror *mirror, const struct candidate pair[2])
{
	unsigned int intact = 0;

	for (const struct candidate *each = pair; each < pair + 2; each++) {
		if (each->member && each->label.sequence == mirror->label.sequence &&
		    label_sequence_holds(&each->label, each->member))
			intact |= 1U << each->member->half;
	}
	return intact;
}

/* Returns whether there are any. */
static bool take_marks(struct mirror *mirror, const struct region_bits *dirty)
{
	bool has_marks = false;

	for (unsigned int region = 0; region < MIRROR_REGIONS; region++) {
		if (region_bits_has(dirty, region)) {
			mirror->marks[region] = REGION_WANTED;
			mirror->unsynced[region] = has_marks = true;
		}
	}
	return has_marks;
}

struct mirror *mirror_open(const struct candidate pair[2], const struct region_bits *dirty,
			   const struct mirror_options *options)
{
	bool second_is_newer =
		!pair[0].member ||
		(pair[1].member && pair[1].label.generation > pair[0].label.generation);
	struct mirror *mirror = mirror_new(&pair[second_is_newer].label, options);

	for (int i = 0; i < 2; i++) {
		if (pair[i].member)
			add_current(mirror, pair[i].member);
	}
	mirror->roles |= ROLES_RECORDED(BOTH_HALVES);
	if (mirror->label.scrub.differing)
		mirror->roles |= ROLES_ONE_READER;
	/* It has been used alone, and has kept no marks. */
	if (mirror->label.is_single) {
		mirror->label.is_single = false;
		mirror->label.agreed = UINT64_MAX;
	}

	unsigned int intact = intact_halves(mirror, pair);

	if (!intact)
		mirror->label.sequence = (uint32_t)random_id();
	if (!take_marks(mirror, dirty) || !mirror_has_both(mirror))
		return mirror;
	/* After a boot neither has its cache, and their sequences are a matter of chance. */
	if (intact && intact != BOTH_HALVES && label_is_of_this_boot(&mirror->label))
		mirror->roles &= ~ROLES_CURRENT(BOTH_HALVES & ~intact);
	else
		mirror->roles |= ROLES_SETTLING;
	return mirror;
}

struct mirror *mirror_begin(struct member *member, const struct label *facts,
			    const struct mirror_options *options)
{
	struct label label = { .pool = facts->pool,
			       .mirror = random_id(),
			       .generation = facts->generation,
			       .sequence = facts->sequence,
			       .block_size = facts->block_size,
			       .region_shift = LEAST_REGION_SHIFT,
			       .paired_at = (uint64_t)time(NULL) };

	while (member->device.size > (uint64_t)MIRROR_REGIONS << label.region_shift)
		label.region_shift++;

	struct mirror *mirror = mirror_new(&label, options);

	member->half = 0;
	add_current(mirror, member);
	mirror->roles |= ROLES_RECORDED(1U);
	for (unsigned int region = 0; region < MIRROR_REGIONS; region++)
		mirror->marks[region] = REGION_WANTED;
	return mirror;
}

static int record(struct mirror *mirror)
{
	fiber_lock(&mirror->lock);
	int rc = keeper_record(mirror, true);

	fiber_unlock(&mirror->lock);
	return rc;
}

static int fail_to_record(const struct mirror *mirror, int rc, struct pvfs_error *error)
{
	return pvfs_fail(error, rc, "cannot record the state of the mirror of pool '%s': %s",
			 mirror->name, spdk_strerror(-rc));
}

int mirror_start(struct mirror *mirror, struct pvfs_error *error)
{
	int rc = record(mirror);

	if (rc)
		return fail_to_record(mirror, rc, error);
	mirror->is_started = true;
	if (worker_start(&mirror->keeper, keeper_work, mirror) ||
	    worker_start(&mirror->sweeper, sweeper_work, mirror))
		return pvfs_fail(error, -ENOMEM, "out of memory");
	return 0;
}

/* What the newcomer lacks is on our drive before its own label says that it belongs to us. */
static int prepare_join(struct mirror *mirror, struct member *member, const struct label *own,
			const struct region_bits *lacking, struct pvfs_error *error)
{
	for (unsigned int region = 0; region < MIRROR_REGIONS; region++) {
		if (!own || region_bits_has(lacking, region))
			mirror_mark(mirror, region);
	}
	if (own)
		mirror->label.generation = spdk_max(mirror->label.generation, own->generation);

	int rc = keeper_record(mirror, true);

	if (rc)
		return fail_to_record(mirror, rc, error);
	member->half = mirror->primary ^ 1;
	mirror->label.agreed = spdk_min(mirror->label.agreed, mirror->label.generation);
	rc = keeper_write_label(mirror, member);
	if (rc)
		return pvfs_fail(error, rc, "cannot write to bdev '%s': %s", member->name,
				 member->fault ?: spdk_strerror(-rc));
	mirror->members[member->half] = member;
	if (channels_follow_members(mirror) == 0 && !member->device.removed)
		return 0;
	mirror->members[member->half] = NULL;
	channels_follow_members(mirror);
	return pvfs_fail(error, -EBUSY, "bdev '%s' gives no queue to each core that the pool uses",
			 member->name);
}

int mirror_join(struct mirror *mirror, struct member *member, const struct label *own,
		const struct region_bits *lacking, struct pvfs_error *error)
{
	fiber_lock(&mirror->lock);
	int rc = prepare_join(mirror, member, own, lacking, error);

	if (rc) {
		member_close(member);
	} else {
		/* In this order, so that each write goes to both or has its region marked by now.
		 */
		mirror->roles |= ROLES_RECEIVING(BOTH_HALVES);
		for (unsigned int region = 0; region < MIRROR_REGIONS; region++)
			mirror->unsynced[region] = mirror->marks[region] != REGION_CLEAN;
		worker_wake(&mirror->sweeper);
	}
	fiber_unlock(&mirror->lock);
	return rc;
}

void mirror_region_is_alike(struct mirror *mirror, unsigned int region)
{
	mirror->unsynced[region] = false;
}

static bool add_roles_if_paired(struct mirror *mirror, unsigned int more)
{
	unsigned int roles = mirror->roles;

	while (receiving_in(roles) == BOTH_HALVES &&
	       !atomic_compare_exchange_weak(&mirror->roles, &roles, roles | more))
		continue;
	return receiving_in(roles) == BOTH_HALVES;
}

/* In an order in which the half that was alone can go on alone, wherever a crash comes. */
static int promote(struct mirror *mirror)
{
	struct member *source = mirror->members[mirror->primary];
	struct member *newcomer = mirror->members[mirror->primary ^ 1];

	if (!add_roles_if_paired(mirror, ROLES_RECORDED(BOTH_HALVES)))
		return -EIO;

	struct label noted = mirror->label;

	noted.current = mirror->label.current = BOTH_HALVES;
	noted.generation = 0;
	if (keeper_write_label(mirror, newcomer) == 0 &&
	    witness_save(mirror->witness_folder, &noted) == 0 &&
	    keeper_write_label(mirror, source) == 0 &&
	    add_roles_if_paired(mirror, ROLES_CURRENT(BOTH_HALVES)))
		return 0;
	mirror_give_up(mirror, newcomer, "its return could not be recorded");
	return -EIO;
}

int mirror_finish_sync(struct mirror *mirror, struct pvfs_error *error)
{
	fiber_lock(&mirror->lock);
	int rc = keeper_flush(mirror);

	if (!rc && current_in(mirror->roles) != BOTH_HALVES)
		rc = promote(mirror);
	if (!rc)
		mirror->roles &= ~ROLES_SETTLING;
	rc = keeper_record(mirror, !rc) ?: rc;
	fiber_unlock(&mirror->lock);
	return rc ? fail_to_record(mirror, rc, error) : 0;
}

int mirror_save_scrub(struct mirror *mirror)
{
	if (mirror->label.scrub.differing)
		mirror->roles |= ROLES_ONE_READER;
	else
		mirror->roles &= ~ROLES_ONE_READER;
	return record(mirror);
}

int mirror_flush(struct mirror *mirror)
{
	fiber_lock(&mirror->lock);
	int rc = keeper_flush(mirror);

	fiber_unlock(&mirror->lock);
	return rc;
}

int mirror_release(struct mirror *mirror, struct member *member, struct pvfs_error *error)
{
	if (member && !mirror_give_up(mirror, member, member_is_detached))
		return pvfs_fail(error, -EBUSY,
				 "bdev '%s' is the only drive of pool '%s' that has all its data",
				 member->name, mirror->name);

	int rc = record(mirror);

	return rc ? fail_to_record(mirror, rc, error) : 0;
}

int mirror_make_single(struct mirror *mirror, struct pvfs_error *error)
{
	mirror->label.is_single = true;

	int rc = record(mirror);

	return rc ? fail_to_record(mirror, rc, error) : 0;
}

/* Nothing is being written any more, so a sweep leaves only what a pass has yet to do. */
static void end_in_order(struct mirror *mirror)
{
	fiber_lock(&mirror->lock);
	for (unsigned int region = 0; region < MIRROR_REGIONS; region++) {
		if (mirror->marks[region] == REGION_MARKED)
			mirror->marks[region] = REGION_IDLE;
	}
	if (keeper_sweep(mirror) == 0)
		keeper_record(mirror, true);
	fiber_unlock(&mirror->lock);
}

struct member *mirror_close(struct mirror *mirror, bool keeps_member)
{
	struct member *kept =
		keeps_member ? mirror->members[source_in(mirror, mirror->roles)] : NULL;

	worker_stop(&mirror->sweeper);
	worker_stop(&mirror->keeper);
	if (mirror->is_started && !keeps_member)
		end_in_order(mirror);
	channels_unregister(mirror);
	for (unsigned int half = 0; half < 2; half++) {
		if (mirror->members[half] && !keeps_member)
			mirror->members[half]->on_removal = NULL;
	}
	for (unsigned int half = 0; half < 2; half++) {
		if (mirror->members[half] && mirror->members[half] != kept)
			member_close(mirror->members[half]);
	}
	while (mirror->is_asked)
		fiber_sleep(POLL_US);
	free(mirror);
	return kept;
}
