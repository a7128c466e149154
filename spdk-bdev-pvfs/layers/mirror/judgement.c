/* SPDX-License-Identifier: BSD-3-Clause */
#include "judgement.h"

#include "witness.h"

static bool is_current(unsigned int halves, const struct candidate *candidate)
{
	return halves >> candidate->label.half & 1;
}

static int fail_unfinished(const struct member *member, struct pvfs_error *error)
{
	return pvfs_fail(error, -ESTALE,
			 "bdev '%s' was being rebuilt, and is of no use without the other drive",
			 member->name);
}

static int fail_went_on_alone(const struct member *member, struct pvfs_error *error)
{
	return pvfs_fail(
		error, -EXDEV,
		"bdev '%s' and the other drive have each gone on alone, and are never merged",
		member->name);
}

static int fail_may_be_stale(const struct member *member, const struct label *label,
			     const char *verb, const char *otherwise, struct pvfs_error *error)
{
	time_t written_at = (time_t)label->written_at;
	struct tm parts;
	char when[32] = "?";

	if (gmtime_r(&written_at, &parts))
		strftime(when, sizeof(when), "%F %T UTC", &parts);
	return pvfs_fail(error, -ESTALE, "bdev '%s' %s what its mirror has written since %s%s",
			 member->name, verb, when, otherwise);
}

int judge_single(struct member *member, bool accepts_loss, struct label *label,
		 struct pvfs_error *error)
{
	int rc = label_read(member, UINT_MAX, label, &(struct region_bits){ 0 }, error);

	if (rc)
		return rc == -ENOENT ? 0 : rc;
	if (!(label->current >> label->half & 1))
		return fail_unfinished(member, error);
	if (label_went_on_alone(label) || accepts_loss)
		return 0;
	return fail_may_be_stale(
		member, label, "may lack",
		": name the other drive too, or use this one alone with --accept-lost-writes",
		error);
}

int judge_returning(struct member *member, const struct label *mirror, struct label *own,
		    struct region_bits *dirty, struct pvfs_error *error)
{
	if (label_read(member, MEMBER_PATIENCE_TICKS, own, dirty, error))
		return error->code;
	if (spdk_uuid_compare(&own->pool, &mirror->pool))
		return pvfs_fail(error, -EXDEV, "bdev '%s' holds another pool", member->name);
	if (label_went_on_alone(own))
		return fail_went_on_alone(member, error);
	if (own->mirror != mirror->mirror || mirror->current >> own->half & 1)
		return pvfs_fail(error, -ENOENT, "bdev '%s' is not the half that this mirror lacks",
				 member->name);
	/* It is an older copy of itself. */
	if (own->generation < mirror->agreed)
		memset(dirty, 0xff, sizeof(*dirty));
	return 0;
}

static int judge_by_witness(const struct candidate *candidate, const struct witness *witness,
			    bool is_alone, struct pvfs_error *why)
{
	const struct label *label = &candidate->label;

	if (!is_current(label->current, candidate))
		return fail_unfinished(candidate->member, why);
	if (!witness->mirror)
		return 0;
	if (witness->mirror == label->mirror && is_current(witness->current, candidate) &&
	    (!is_alone || label->generation >= witness->generation))
		return 0;
	if (label_went_on_alone(label) && !is_alone)
		return fail_went_on_alone(candidate->member, why);
	return fail_may_be_stale(candidate->member, label, "lacks", "", why);
}

/* `other` has passed the witness too, or is NULL. */
static int judge_by_other(const struct candidate *candidate, const struct candidate *other,
			  bool has_witness, struct pvfs_error *why)
{
	const struct label *label = &candidate->label;

	if (!other)
		return has_witness || label_went_on_alone(label) ?
			       0 :
			       fail_may_be_stale(candidate->member, label, "may lack", "", why);
	if (label_went_on_alone(label) && label_went_on_alone(&other->label))
		return fail_went_on_alone(candidate->member, why);
	if (label->mirror != other->label.mirror || label->half == other->label.half)
		return pvfs_fail(why, -EXDEV, "bdev '%s' is not the other half of bdev '%s'",
				 candidate->member->name, other->member->name);
	if (!is_current(other->label.current, candidate) || label->generation < other->label.agreed)
		return fail_may_be_stale(candidate->member, label, "lacks", "", why);
	return 0;
}

static void close_refused(struct candidate pair[2], const bool refused[2])
{
	for (int i = 0; i < 2; i++) {
		if (refused[i] && pair[i].member) {
			member_close(pair[i].member);
			pair[i].member = NULL;
		}
	}
}

static int read_candidate(struct candidate *candidate, const struct spdk_uuid *pool,
			  struct region_bits *dirty)
{
	if (label_read(candidate->member, MEMBER_PATIENCE_TICKS, &candidate->label, dirty,
		       &candidate->why))
		return candidate->why.code;
	if (!spdk_uuid_is_null(pool) && spdk_uuid_compare(pool, &candidate->label.pool))
		return pvfs_fail(&candidate->why, -EXDEV, "bdev '%s' holds another pool",
				 candidate->member->name);
	return 0;
}

int judge_pair(struct candidate pair[2], const struct spdk_uuid *pool, const char *witness_folder,
	       struct region_bits *dirty, struct pvfs_error *error)
{
	struct witness witness =
		witness_load(spdk_uuid_is_null(pool) ? NULL : witness_folder, pool);
	bool refused[2];

	for (int i = 0; i < 2; i++)
		refused[i] = pair[i].member && read_candidate(&pair[i], pool, dirty);
	close_refused(pair, refused);
	for (int i = 0; i < 2; i++)
		refused[i] = pair[i].member && judge_by_witness(&pair[i], &witness,
								!pair[i ^ 1].member, &pair[i].why);
	close_refused(pair, refused);
	for (int i = 0; i < 2; i++)
		refused[i] = pair[i].member &&
			     judge_by_other(&pair[i], pair[i ^ 1].member ? &pair[i ^ 1] : NULL,
					    witness.mirror, &pair[i].why);
	close_refused(pair, refused);
	if (pair[0].member || pair[1].member)
		return 0;

	bool is_stale = pair[0].why.code == -ESTALE || pair[1].why.code == -ESTALE;
	bool is_split = pair[0].why.code == -EXDEV && pair[1].why.code == -EXDEV;

	return pvfs_fail(
		error, is_stale ? -ESTALE : pair[0].why.code, "%s; and %s%s", pair[0].why.text,
		pair[1].why.text,
		is_stale || is_split ?
			". To go on with one drive, detach the other with --accept-lost-writes" :
			"");
}
