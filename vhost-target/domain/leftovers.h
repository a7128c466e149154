/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The files of volumes that were deleted, of which a front end is not told. Those of a pool that
 * was removed stay, so that a host which was fenced still is after an import.
 */
#pragma once

/* For a fiber that holds exports_lock. Removes those of the volumes gone since the last call. */
void leftovers_remove(void);
void leftovers_stop(void);
