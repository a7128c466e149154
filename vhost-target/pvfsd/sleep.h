/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Idle sleep. A reactor whose rings have all rested for a while asks their guests to kick, and
 * blocks. It comes up every few milliseconds for SPDK's messages and timers, but then looks at no
 * ring: only a kick ends the sleep.
 *
 * All is for the reactor, but for the first three.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct reactor;
struct reactor_task;

struct sleep {
	uint64_t after_ticks; /* 0 is never */
	uint64_t quiet_tick;  /* since when no ring has been active */
	uint64_t management_tick;
	unsigned int management;
	unsigned int unheard; /* rings whose kicks we would not notice */
	int epoll_fd, nudge_fd;
	bool asleep;
};

int sleep_init(struct sleep *sleep, unsigned int after_ms);
void sleep_destroy(struct sleep *sleep);

/* Lets a message that was just sent to the reactor be seen at once. */
void sleep_nudge(const struct sleep *sleep);

void sleep_add(struct reactor *reactor, struct reactor_task *task);
void sleep_remove(struct reactor *reactor, const struct reactor_task *task);

/* Begins each round. Returns whether that is all of the round. */
bool sleep_if_quiet(struct reactor *reactor, uint64_t now);
void sleep_end(struct reactor *reactor);
