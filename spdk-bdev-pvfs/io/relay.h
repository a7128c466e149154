/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A layer that passes requests on to another, which can be exchanged while its users keep their
 * channels. For the application thread.
 */
#pragma once

#include "layer.h"

struct relay {
	struct layer layer;
	struct layer_channel channel; /* the same for all users */
	struct relay_way {
		struct layer_channel *below;
		unsigned int under_way;
	} ways[2];
	unsigned int way;
};

/*
 * For fibers. Zeros make a relay that leads nowhere yet. This returns when the requests to the
 * former layer have ended, or with -ENOMEM and no change.
 */
int relay_lead_to(struct relay *relay, struct layer *below);
void relay_close(struct relay *relay);
