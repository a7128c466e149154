/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What becomes of a volume that its pool calls leaving: see moves.h. For a fiber that holds the
 * catalog's lock.
 */
#pragma once

#include "records.h"

/*
 * Deletes each whose copy is whole, and keeps each whose target lacks one. Any other waits for its
 * target. False if a step has failed, and is worth trying again.
 */
bool departures_settle(void);

/* Keeps it, whatever its target has. */
int departure_undo(struct volume_record *record, struct pvfs_error *error);
