/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/*
 * What `mount -t pvfs` and pvfs-share add to FUSE, so that the guest can cache what it learns until
 * the host changes it. Both ends include this file.
 *
 * The guest lends the server a table of versions in its own RAM, which only the server writes. A
 * version is a request's `unique`, and those rise. When a file changes, the server stores the
 * highest `unique` that it has received so far. So a reply is good for as long as its own `unique`
 * is above the version, in whichever order the reply and the change reach the guest.
 *
 * A version only ends a reply's lifetime early. Where the server could miss a change it gives its
 * usual lifetime, and otherwise PVFS_UNTIL_CHANGED.
 */
#ifndef PVFS_PROTOCOL_PVFS_FUSE_H
#define PVFS_PROTOCOL_PVFS_FUSE_H

#include <linux/types.h>

/* In FUSE_INIT's flags. None of the rest is used unless both ends have set it. */
#define PVFS_INIT_VERSIONS (1ULL << 63)

/* For `entry_valid` and `attr_valid`, in seconds. An entry with a node of 0 is a missing name. */
#define PVFS_UNTIL_CHANGED (365ULL * 86400)

/*
 * In an entry's `attr.flags`: the file's own `status` moves if it loses this name. Without it, the
 * name also depends on its directory's `content`.
 */
#define PVFS_ATTR_WATCHED (1U << 31)

/* NOLINTNEXTLINE(performance-enum-size) */
enum pvfs_opcode {
	/*
	 * As FUSE_READ, with one buffer for the table, and an empty reply. The server goes on
	 * writing there until any of its queues stops, or until FUSE_DESTROY or FUSE_INIT.
	 */
	PVFS_ATTACH_TABLE = 252,
	/* No arguments. Others' changes to the node, and to the files in it, become events. */
	PVFS_SUBSCRIBE,
	PVFS_UNSUBSCRIBE,
	/* As FUSE_READDIR, without a handle. Takes the oldest events. */
	PVFS_READ_EVENTS,
};

#define PVFS_MIN_TABLE_SIZE 4096U
#define PVFS_MAX_TABLE_SIZE (1U << 20)

/* The value of `all.status` while the server does not write the table. Attach it again. */
#define PVFS_DETACHED (~0ULL)

/* The server moves `heartbeat` at least so often. If it does not, the versions mean nothing. */
#define PVFS_HEARTBEAT_MS 200

struct pvfs_version {
	__u64 status;  /* of the attributes; it moves whenever `content` does */
	__u64 content; /* of a file's data, or of a directory's names */
};

struct pvfs_table {
	/* For every node. Here `status` covers names too, and `content` only data. */
	struct pvfs_version all;
	__u64 padding[6];
	__u64 heartbeat;
	__u64 has_events;
	__u64 more_padding[6];
	struct pvfs_version nodes[];
};

/* Nodes that share a place also invalidate each other, which costs only requests. */
static inline __u32 pvfs_version_index(__u64 node, __u32 table_size)
{
	return (__u32)node %
	       (__u32)((table_size - sizeof(struct pvfs_table)) / sizeof(struct pvfs_version));
}

struct pvfs_event {
	__u64 node;
	/*
	 * inotify's bits, of which several may be set. IN_DELETE_SELF says only that the node may
	 * have lost its last name. IN_Q_OVERFLOW has no node.
	 */
	__u32 mask;
	__u32 cookie;	 /* the same for the two halves of a rename */
	__u32 name_size; /* with its NUL; 0 if the event is about the node itself */
	__u32 padding;
	char name[]; /* padded to a multiple of 8 bytes */
};

static inline __u32 pvfs_event_size(__u32 name_size)
{
	return (__u32)sizeof(struct pvfs_event) + ((name_size + 7) & ~7U);
}

#endif
