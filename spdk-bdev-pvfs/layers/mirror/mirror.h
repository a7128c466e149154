/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Two drives as one layer. It knows nothing of what is allocated: the jobs that make its halves
 * alike are its owner's, and work through `for_passes`. For fibers.
 */
#pragma once

#include "judgement.h"
#include "state.h"

/* Its strings outlast the mirror. */
struct mirror_options {
	const char *name; /* the pool's */
	const char *witness_folder;
	void (*on_departure)(void *context); /* of a member that was given up */
	void *context;
};

/* Of the members that judge_pair() has left, which become the mirror's. It writes nothing. */
struct mirror *mirror_open(const struct candidate pair[2], const struct region_bits *dirty,
			   const struct mirror_options *options);
/* A new one, of a pool's only drive. `facts` has the pool, the sequence and the block size. */
struct mirror *mirror_begin(struct member *member, const struct label *facts,
			    const struct mirror_options *options);

/* Records the halves that are there. From now on it may be written. */
int mirror_start(struct mirror *mirror, struct pvfs_error *error);

/*
 * A member becomes the half that is missing, and gets all writes from now on. With `own` NULL it is
 * new, and lacks everything. The mirror takes it, also if this fails.
 */
int mirror_join(struct mirror *mirror, struct member *member, const struct label *own,
		const struct region_bits *lacking, struct pvfs_error *error);

/* A pass has made a region alike. When none is left, the second makes both halves current. */
void mirror_region_is_alike(struct mirror *mirror, unsigned int region);
int mirror_finish_sync(struct mirror *mirror, struct pvfs_error *error);

/* Makes durable what a pass has written. */
int mirror_flush(struct mirror *mirror);
/* Saves `label.scrub`. */
int mirror_save_scrub(struct mirror *mirror);

/* Goes on without the member, or with NULL without the one that is missing. */
int mirror_release(struct mirror *mirror, struct member *member, struct pvfs_error *error);
/* After that, its label says that the other is no mirror any more. */
int mirror_make_single(struct mirror *mirror, struct pvfs_error *error);

/* Its layers must have no channels. With `keeps_member` it gives the one that it has, still open.
 */
struct member *mirror_close(struct mirror *mirror, bool keeps_member);

/* Also for outside fibers. */
static inline bool mirror_has_both(const struct mirror *mirror)
{
	return receiving_in(mirror->roles) == BOTH_HALVES;
}

static inline bool mirror_needs_sync(const struct mirror *mirror)
{
	unsigned int roles = mirror->roles;

	return current_in(roles) != receiving_in(roles) || (roles & ROLES_SETTLING);
}

static inline bool mirror_is_current(const struct mirror *mirror, const struct member *member)
{
	return current_in(mirror->roles) >> member->half & 1;
}
