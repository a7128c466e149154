/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A reactor's sleep. When it has polled in vain for long enough, it asks its rings' guests to kick,
 * and blocks until a kick, a file's answer or a message. It also comes up every few milliseconds
 * for SPDK's timers.
 *
 * All is for the reactor, but for the first two.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct reactor;
struct reactor_task;

/* Each takes its own time, and so has its own patience. */
enum awaited { AWAITS_GUEST, AWAITS_DRIVE, AWAITS_THREAD, AWAITED_KINDS };

struct sleep {
	bool is_allowed, adapts;
	bool resting_kick; /* the guests of resting rings are asked to kick */
	bool active_kick;  /* and those of the others */
	bool has_slept;	   /* since the last work */
	bool has_napped;   /* in the last round */
	enum awaited awaited;
	unsigned int steps, calm_rounds, management;
	unsigned int unheard; /* rings and files whose news we would not notice */
	uint64_t patience_ns[AWAITED_KINDS];
	uint64_t worked_ns, woke_ns, management_ns, busy_ticks;
	struct spdk_poller *poller;
	int epoll_fd, nudge_fd;
	atomic_bool listens; /* whoever sends a message clears this, and nudges */
};

/* `after_ms` is as --idle-sleep gives it. */
int sleep_init(struct sleep *sleep, unsigned int after_ms);

/* Lets a message that was just sent to the reactor be seen at once. */
void sleep_nudge(struct reactor *reactor);

/* Before any other poller, since SPDK runs the oldest last. */
void sleep_start(struct reactor *reactor);

void sleep_add(struct reactor *reactor, struct reactor_task *task);
void sleep_remove(struct reactor *reactor, const struct reactor_task *task);

/* The reactor wakes while this descriptor is readable. Closing it undoes that. */
void sleep_watch(struct sleep *sleep, int fd);

/* For a ring that is about to rest, and for one that has stopped resting. False if it must not. */
bool sleep_lets_rest(const struct sleep *sleep, const struct reactor_task *task);
void sleep_end_rest(const struct sleep *sleep, const struct reactor_task *task);
