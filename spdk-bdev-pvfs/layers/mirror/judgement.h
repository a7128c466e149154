/* SPDX-License-Identifier: BSD-3-Clause */
/* Which of a pool's drives are to be believed as it is opened. It only reads. For fibers. */
#pragma once

#include "label.h"

/* One of the drives that the pool is said to have. */
struct candidate {
	struct member *member; /* NULL if it is not there or not believed, */
	struct pvfs_error why; /* for this reason */
	struct label label;
};

/*
 * Closes those that are not believed, and fails if that is both. `pool` is zeros for an import, for
 * which the witness does not count.
 */
int judge_pair(struct candidate pair[2], const struct spdk_uuid *pool, const char *witness_folder,
	       struct region_bits *dirty, struct pvfs_error *error);

/* For a pool's only drive. The label is left as zeros if the drive has never been in a mirror. */
int judge_single(struct member *member, bool accepts_loss, struct label *label,
		 struct pvfs_error *error);

/* For a drive that comes back to a mirror with that label. It adds what the drive may lack. */
int judge_returning(struct member *member, const struct label *mirror, struct label *own,
		    struct region_bits *dirty, struct pvfs_error *error);
