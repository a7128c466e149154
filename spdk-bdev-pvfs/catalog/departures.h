/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What becomes of a volume that a move has left in two pools: see moves.h. For a fiber that holds
 * the catalog's lock.
 *
 * A copy is deleted only if the one in use came from that very move. Any other second copy is *set
 * aside*: it becomes a volume with a name and a serial of its own, for the operator to look at.
 */
#pragma once

#include "records.h"

/* What depends on a pool that is offline waits. False if a step is worth trying again. */
bool departures_settle(void);

/* Keeps a volume that is leaving, whatever its target has. */
int departure_undo(struct volume_record *record, struct pvfs_error *error);
