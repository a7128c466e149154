/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The files that programs in the guest watch with inotify, and the queue of others' changes to
 * them. These have a fanotify group of their own, so a full cache leaves room for them, and they
 * work in every cache mode. Any thread may call these.
 */
#pragma once

#include <stddef.h>
#include <sys/types.h>

#include "file_events.h"

struct node;

/* Each subscription holds a node, and with it a descriptor. */
void subscriptions_set_limit(unsigned int most);

/* Returns the descriptor to poll, or an error. It comes before subscriptions_add(). */
int subscriptions_start(void);

/* Returns 1 if it has taken over a hold on `node`, 0 if that has a subscription, or an error. */
int subscriptions_add(struct node *node, uint64_t id, int fd, mode_t type);

/* Returns true if the caller gets that hold back. */
bool subscriptions_remove(const struct node *node, int fd);

/* Gives each hold to `release`, and empties the queue. */
void subscriptions_remove_all(void (*release)(struct node *node));

/* Moves the host's reports to the queue. */
void subscriptions_read_events(void);

/* A directory that we hold reports nothing of its own removal, but its parent does. */
void subscriptions_note_removal(const struct file_id *directory);

/* Takes as many whole `struct pvfs_event` as fit, and returns their size. */
size_t subscriptions_take_events(char *out, size_t room);
