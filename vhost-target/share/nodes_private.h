/* SPDX-License-Identifier: BSD-3-Clause */
/* What the files behind nodes.h share. The caller of each function has `nodes_lock`. */
#pragma once

#include <limits.h>
#include <pthread.h>

#include "nodes.h"

/* A path has no more parts than this. */
#define MAX_DEPTH (PATH_MAX / 2)

/* Never held over a system call, any of which may take long. */
extern pthread_mutex_t nodes_lock;

/* nodes.c. The first three return NULL if there is none, or no room. */
struct node *node_find(const struct statx *status);
struct node *node_find_by_id(uint64_t id);
struct node *node_make(const struct statx *status);
/* Its file is gone, and another has the inode's number. */
void node_unindex(struct node *node);

void node_add_hold(struct node *node);
/* A hold for the guest's sake, which counts as a use of its mount. */
void node_use(struct node *node);
void node_drop_hold(struct node *node);
void node_unreference(struct node *node);

/* Takes `*fd`, and sets it to -1, unless the node has one. */
void node_give_descriptor(struct node *node, int *fd);
/* Closes the descriptors of dead nodes, and of idle ones that are too many. */
void nodes_tidy_and_unlock(void);

/* node_names.c */
void node_set_name(struct node *node, struct node *parent, const char *name);

/* node_lookup.c: for a held node. Drops the lock for a while. */
int node_open_from_the_top(struct node *node);
