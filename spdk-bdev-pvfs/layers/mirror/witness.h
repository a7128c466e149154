/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * This host's own note of which halves of a mirror are current. A drive that has failed cannot be
 * told so, and its label goes on saying that all is well. So a half that is found alone is believed
 * only on this note, which is changed before any write is acknowledged that the half lacks.
 *
 * For fibers. With a `folder` of NULL there is never a note.
 */
#pragma once

#include "label.h"

struct witness {
	uint64_t mirror, generation, current; /* as in the label; all zeros if there is no note */
};

struct witness witness_load(const char *folder, const struct spdk_uuid *pool);
/* If it cannot be written it is removed, which is as safe. */
int witness_save(const char *folder, const struct label *label);
int witness_remove(const char *folder, const struct spdk_uuid *pool);
