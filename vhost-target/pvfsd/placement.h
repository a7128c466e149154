/* SPDX-License-Identifier: BSD-3-Clause */
/* Which reactor serves a ring. */
#pragma once

#include "port.h"
#include "reactor.h"

/* For the port's thread, while no ring runs: marks the lanes that may have rings, and undoes that.
 */
void placement_begin(struct port *port);
void placement_end(struct port *port);

/* Of those, the one with the fewest of this volume's rings, and then with the fewest in all. */
struct reactor *placement_choose(const struct port *port);
