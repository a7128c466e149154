/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The host's reports of changes to files, from fanotify. Unlike inotify it tells our own changes
 * from others', and says which file a name led to. Our groups have no privileges: they can mark
 * only files that we can reach, and their events carry no descriptors. This keeps no state.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/fanotify.h>

#define FILE_EVENTS_GROUP_FLAGS (FAN_CLOEXEC | FAN_NONBLOCK | FAN_REPORT_DFID_NAME_TARGET)
#define NAME_EVENTS (FAN_CREATE | FAN_DELETE | FAN_RENAME)

/* How events name a file. All zeros stand for none. */
struct file_id {
	uint64_t file_system;
	int32_t type;
	uint32_t size;
	uint8_t handle[32];
};

struct file_place {
	struct file_id directory;
	const char *name; /* or NULL */
};

struct file_event {
	uint64_t mask; /* of one process, which may have done several things */
	bool is_ours;
	struct file_id file;
	struct file_place place;     /* before a rename */
	struct file_place new_place; /* after it */
};

/* Returns a group's descriptor, or an error. It needs Linux 5.17. */
int file_events_open(void);

/* `fd` may be an O_PATH descriptor. */
int file_events_add_mark(int group, int fd, uint64_t mask);
/* False if the mark stays, because we may no longer read the file. */
bool file_events_remove_mark(int group, int fd, uint64_t mask);
void file_events_remove_all_marks(int group);

/* Passes on at least the events that were queued when it was called. It does not wait. */
void file_events_read(int group, void (*handle)(const struct file_event *event));

struct file_system {
	uint64_t id;
	bool is_local; /* nothing changes it but through this kernel's view of it */
	bool can_encrypt;
};

int file_system_of(int fd, struct file_system *out);
int file_id_of(int fd, uint64_t file_system, struct file_id *out);

/* Orders two ids, as tsearch() wants. */
int file_id_compare(const void *left, const void *right);
