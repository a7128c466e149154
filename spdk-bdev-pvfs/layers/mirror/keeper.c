/* SPDX-License-Identifier: BSD-3-Clause */
#include "keeper.h"

#include "channel.h"
#include "roles.h"
#include "spdk/log.h"
#include "spdk/string.h"
#include "witness.h"

/* A region that is written again within 10 to 20 s has stayed marked, and costs no label. */
#define SWEEP_EVERY_US 10000000
#define WITNESS_RETRY_US 1000000

static void let_go_of_failed(struct mirror *mirror)
{
	for (unsigned int half = 0; half < 2; half++) {
		struct member *member = mirror->members[half];

		if (!member || !member->fault)
			continue;
		pvfs_fail(&mirror->absence, -EIO, "%s", member->fault);
		if (member->fault != member_is_detached)
			SPDK_ERRLOG("pool %s goes on without bdev %s: %s\n", mirror->name,
				    member->name, member->fault);
		mirror->members[half] = NULL;
		channels_follow_members(mirror);
		member_close(member);
		mirror->departures++;
		mirror->on_departure(mirror->context);
	}
}

/* Also one that is only about to join. Returns false for the last current one. */
static bool give_up(struct mirror *mirror, struct member *member, const char *why)
{
	if (!mirror_give_up(mirror, member, why))
		return false;
	if (!member->fault)
		member->fault = why;
	return true;
}

/* Waits for a call to each member that has one. Only the last current one is waited for long. */
static int await_calls(struct mirror *mirror, struct member *const members[2],
		       struct member_call *calls[2], const char *why)
{
	unsigned int waiting = (members[0] != NULL) | (unsigned int)(members[1] != NULL) << 1;
	int results[2] = { 0, 0 }, rc = 0;

	for (unsigned int lone_ticks = 0; waiting;) {
		for (unsigned int half = 0, ticks = 1; half < 2; half++) {
			if (!(waiting >> half & 1))
				continue;
			results[half] = member_call_wait(calls[half], ticks, NULL);
			if (results[half] != -ETIMEDOUT || members[half]->fault)
				waiting &= ~(1U << half);
			else
				ticks = 0;
		}
		if (waiting && waiting != BOTH_HALVES &&
		    ++lone_ticks > member_patience(members[waiting >> 1]))
			give_up(mirror, members[waiting >> 1], MEMBER_IS_SILENT);
	}
	for (unsigned int turn = 1; turn <= 2; turn++) {
		unsigned int half = (mirror->primary + turn) % 2;

		member_call_forget(calls[half]);
		if (results[half] && !give_up(mirror, members[half], why))
			rc = results[half];
	}
	return rc;
}

static void receiving_members(const struct mirror *mirror, struct member *members[2])
{
	unsigned int halves = receiving_in(mirror->roles);

	for (unsigned int half = 0; half < 2; half++)
		members[half] = halves >> half & 1 ? mirror->members[half] : NULL;
}

static int write_labels(struct mirror *mirror, struct member *const members[2], unsigned int copies)
{
	int rc = 0;

	mirror->label.generation++;
	for (unsigned int copy = 0; copy < copies && !rc; copy++) {
		struct member_call *calls[2] = { NULL, NULL };
		struct member *sound[2];

		for (unsigned int half = 0; half < 2; half++) {
			sound[half] = members[half] && !members[half]->fault ? members[half] : NULL;
			if (sound[half])
				calls[half] = label_write(sound[half], copy, &mirror->label,
							  &mirror->on_drive);
		}
		rc = await_calls(mirror, sound, calls, "its label could not be written");
	}
	return rc;
}

int keeper_write_label(struct mirror *mirror, struct member *member)
{
	struct member *members[2] = { NULL, NULL };

	members[member->half] = member;
	return write_labels(mirror, members, LABEL_COPIES) ?: member->fault ? -EIO : 0;
}

int keeper_flush(struct mirror *mirror)
{
	struct member_call *calls[2] = { NULL, NULL };
	struct member *members[2];

	receiving_members(mirror, members);
	for (unsigned int half = 0; half < 2; half++) {
		if (members[half])
			calls[half] = member_call(members[half], PVFS_OP_FLUSH, 0, NULL);
	}
	return await_calls(mirror, members, calls, "a flush failed");
}

/* Returns whether that differs from what the drives have, or a write waits for it. */
static bool gather_marks(struct mirror *mirror)
{
	struct region_bits before = mirror->on_drive;
	bool is_wanted = false;

	mirror->on_drive = (struct region_bits){ 0 };
	for (unsigned int region = 0; region < MIRROR_REGIONS; region++) {
		uint8_t mark = atomic_load_explicit(&mirror->marks[region], memory_order_relaxed);

		is_wanted |= mark == REGION_WANTED;
		if (mark != REGION_CLEAN)
			region_bits_add(&mirror->on_drive, region);
	}
	return is_wanted || memcmp(&before, &mirror->on_drive, sizeof(before)) != 0;
}

static void admit_writes(struct mirror *mirror)
{
	for (unsigned int region = 0; region < MIRROR_REGIONS; region++) {
		if (region_bits_has(&mirror->on_drive, region) &&
		    mirror->marks[region] == REGION_WANTED)
			mirror->marks[region] = REGION_MARKED;
	}
	worker_wake_in(&mirror->sweeper, SWEEP_EVERY_US);
}

/* Guests' writes wait meanwhile, since going on could lose them. */
static int save_witness(struct mirror *mirror, bool is_needed)
{
	int rc;

	while ((rc = witness_save(mirror->witness_folder, &mirror->label)) && is_needed &&
	       mirror->is_started && !mirror->keeper.is_stopping) {
		if (!mirror->awaits_witness)
			SPDK_ERRLOG("pool %s waits until it can write to %s: %s\n", mirror->name,
				    mirror->witness_folder, spdk_strerror(-rc));
		mirror->awaits_witness = true;
		fiber_sleep(WITNESS_RETRY_US);
	}
	mirror->awaits_witness = false;
	return is_needed ? rc : 0;
}

static int record_once(struct mirror *mirror, unsigned int roles, bool is_new)
{
	unsigned int current = current_in(roles), outdated = recorded_in(roles) & ~current;
	struct member *members[2];

	if (!gather_marks(mirror) && !is_new && !outdated)
		return 0;
	mirror->primary = source_in(mirror, roles);
	mirror->label.primary = (uint8_t)mirror->primary;
	mirror->label.current = (uint8_t)current;
	receiving_members(mirror, members);

	int rc = write_labels(mirror, members, is_new || outdated ? LABEL_COPIES : 1);

	/* A label that names a half which has just failed may be on that half alone. */
	if (rc || current_in(mirror->roles) != current)
		return rc;
	if (members[0] && members[1] && receiving_in(mirror->roles) == BOTH_HALVES)
		mirror->label.agreed = mirror->label.generation;
	if (is_new || outdated)
		rc = save_witness(mirror, outdated);
	if (rc)
		return rc;
	mirror->roles &= ~ROLES_RECORDED(outdated);
	admit_writes(mirror);
	return 0;
}

int keeper_record(struct mirror *mirror, bool is_new)
{
	unsigned int roles;
	int rc;

	do {
		let_go_of_failed(mirror);
		roles = mirror->roles;
		rc = record_once(mirror, roles, is_new);
	} while (receiving_in(mirror->roles) != receiving_in(roles));
	mirror->failed_records += rc != 0;
	return rc;
}

void keeper_work(void *context)
{
	struct mirror *mirror = context;

	fiber_lock(&mirror->lock);
	keeper_record(mirror, false);
	fiber_unlock(&mirror->lock);
}

static bool change_mark(struct mirror *mirror, unsigned int region, uint8_t from, uint8_t to)
{
	return atomic_load_explicit(&mirror->marks[region], memory_order_relaxed) == from &&
	       atomic_compare_exchange_strong(&mirror->marks[region], &from, to);
}

/* With one half, the marks are what the other will have to catch up on. */
int keeper_sweep(struct mirror *mirror)
{
	struct region_bits idle = { 0 };
	bool has_idle = false, has_marks = false;

	if (receiving_in(mirror->roles) != BOTH_HALVES)
		return 0;
	channels_mark_writes(mirror);
	for (unsigned int region = 0; region < MIRROR_REGIONS; region++) {
		if (mirror->marks[region] == REGION_IDLE && !mirror->unsynced[region]) {
			region_bits_add(&idle, region);
			has_idle = true;
		}
	}

	int rc = has_idle ? keeper_flush(mirror) : 0;

	if (rc || receiving_in(mirror->roles) != BOTH_HALVES)
		return rc;
	for (unsigned int region = 0; region < MIRROR_REGIONS; region++) {
		if (region_bits_has(&idle, region))
			change_mark(mirror, region, REGION_IDLE, REGION_CLEAN);
		change_mark(mirror, region, REGION_MARKED, REGION_IDLE);
		has_marks |= mirror->marks[region] != REGION_CLEAN;
	}
	if (has_marks)
		worker_wake_in(&mirror->sweeper, SWEEP_EVERY_US);
	return keeper_record(mirror, false);
}

void sweeper_work(void *context)
{
	struct mirror *mirror = context;

	fiber_lock(&mirror->lock);
	keeper_sweep(mirror);
	fiber_unlock(&mirror->lock);
}
