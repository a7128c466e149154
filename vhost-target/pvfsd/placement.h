/* SPDX-License-Identifier: BSD-3-Clause */
/* Which reactor serves a ring. */
#pragma once

#include "port.h"
#include "reactor.h"

/* Marks the lanes of a new port that may have rings. For the application thread. */
void placement_prepare(struct port *port);

/* Of those, the one with the fewest of this volume's rings, and then with the fewest in all. */
struct reactor *placement_choose(const struct port *port);
