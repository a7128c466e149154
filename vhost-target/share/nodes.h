/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The files that the guest knows of. Any thread may call these.
 *
 * A node is reached by an O_PATH descriptor, which opens nothing and follows no link. Guests keep
 * more nodes than we may have descriptors, so one that is not in use can lose its own. It is then
 * found again by its parent and name, and is stale if another file is there.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>
#include <sys/stat.h>

#include "file_identity.h"
#include "guest_cache.h"
#include "watches.h"

#define SHARE_MAX_NODES (1U << 22)

struct node {
	struct file_key key;
	uint64_t id;
	mode_t type;
	int fd;				     /* valid while the node is held */
	LIST_HEAD(, lock_owner) lock_owners; /* locks.c's */
	LIST_HEAD(, handle) flock_holders;   /* likewise */
	atomic_bool has_lent_description;    /* lock_description.c's */
	atomic_bool lacks_setid;	     /* privileged_files.c's */
	struct guest_cache cache;	     /* guest_cache.c's */
	struct watch_slot watch;	     /* watches.c's */
	atomic_bool needs_no_promise;	     /* lifetimes.c's: we have tried to watch it, or will */
	atomic_bool is_readable;	     /* `fd` is no longer O_PATH: see writers.h */

	/* The rest is for the files that include nodes_private.h. */
	uint64_t lookups;
	uint32_t references; /* holds, children, and one for all lookups */
	uint32_t holds;
	uint64_t fingerprint;  /* without a descriptor: tells it from an heir of its inode number */
	uint64_t looked_up_ns; /* or 0, once the guest has removed `name` */
	uint32_t links;	       /* at that time */
	bool indexed, spared;
	struct node *parent;
	char *name;
	struct mount_use *mount; /* or NULL, on the share's own */
	TAILQ_ENTRY(node) link;
};

/* Takes the share's O_PATH descriptor. `most_idle` nodes that are not held keep theirs. */
int nodes_start(int root_fd, unsigned int most_idle);
const struct node *nodes_root(void);
uint32_t nodes_count(void);

/* These three give a node that is held until node_put(). The last two count a lookup too. */
int node_get(uint64_t id, struct node **out);
int node_look_up(struct node *parent, const char *name, struct statx *status, struct node **out);
/* Takes `fd`, an O_PATH descriptor. `name` is NULL for a file that has none. */
int node_adopt(struct node *parent, const char *name, int fd, struct statx *status,
	       struct node **out);

/* As node_get(), but not for the guest's sake: it keeps no mount busy. NULL if it fails. */
struct node *node_get_quietly(uint64_t id);

void node_hold(struct node *held);
void node_put(struct node *node);
/* For a file that has no name left. Unless another holds it, it is stale from now on. */
void node_put_and_close(struct node *node);

/* It makes no system call. The file is closed by the next node_put() or nodes_tidy(). */
void node_forget(uint64_t id, uint64_t lookups);
void nodes_tidy(void);
void nodes_forget_all(void);

/*
 * For one thread. A descriptor keeps the host from unmounting a file system within the share. A
 * mount counts as unused if it has no open file, and has had no request since the wait returned.
 */
void nodes_wait_for_idle_mount(void);
void nodes_close_unused_mounts(void);

/* After a rename: whatever has this name is to be found there. */
void node_note_name(struct node *parent, const char *name);

/* Before the guest removes this name, or renames another file over it. */
void node_note_removal(struct node *parent, const char *name);

/* Whether the host has taken from a held node a name that the guest looked up after `since_ns`. */
bool node_has_moved(struct node *node, uint64_t since_ns, bool ancestors_too);

int node_status(const struct node *node, struct statx *status);
