/* SPDX-License-Identifier: BSD-3-Clause */
/* How the application thread, which never blocks, has a port's thread stand still. */
#pragma once

#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>

enum pause_state { PAUSE_NONE, PAUSE_ASKED, PAUSE_ACCEPTED };

struct pause {
	_Atomic enum pause_state state;
	sem_t ended;
};

static inline void pause_init(struct pause *pause)
{
	sem_init(&pause->ended, 0, 0);
}

/* Also withdraws one that is only asked for. */
static inline void pause_end(struct pause *pause)
{
	if (atomic_exchange(&pause->state, PAUSE_NONE) == PAUSE_ACCEPTED)
		sem_post(&pause->ended);
}

/* These two are for the port's thread, which must wait if it has accepted. */
static inline bool pause_accept(struct pause *pause)
{
	enum pause_state asked = PAUSE_ASKED;

	return atomic_compare_exchange_strong(&pause->state, &asked, PAUSE_ACCEPTED);
}

static inline void pause_wait(struct pause *pause)
{
	while (sem_wait(&pause->ended))
		continue;
}
