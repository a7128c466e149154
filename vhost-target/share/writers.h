/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Whether any process has a file open for writing, as one that writes through a mapping has.
 *
 * Linux grants a read lease only on a file that has no writer, so we take one and give it back at
 * once. That needs a readable descriptor, which then replaces the node's O_PATH one: opening the
 * file for each test would make another share's server test it too, and the two would never stop.
 */
#pragma once

#include "nodes.h"

/* For a held regular file. False also if we cannot tell. */
bool writers_are_absent(struct node *node);
