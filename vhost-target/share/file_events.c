/* SPDX-License-Identifier: BSD-3-Clause */
#include "file_events.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "file_identity.h"

#define BUFFER_BYTES (32 << 10)
/* A rename, with two of the longest names and three of the longest handles. */
#define LONGEST_EVENT 1024
/* Enough for a full queue of the kernel's default length. It bounds our time in a storm. */
#define MAX_READS 512

int file_events_open(void)
{
	int group = fanotify_init(FILE_EVENTS_GROUP_FLAGS, O_RDONLY);

	return group < 0 ? -errno : group;
}

static int change_mark(int group, unsigned int change, int fd, uint64_t mask)
{
	int rc = fanotify_mark(group, change, mask, fd, NULL);

	/* For O_PATH. What is followed is the descriptor's link in /proc, and none in the share. */
	if (rc && errno == EBADF)
		rc = fanotify_mark(group, change, mask, AT_FDCWD, fd_path(fd).text);
	return rc ? -errno : 0;
}

int file_events_add_mark(int group, int fd, uint64_t mask)
{
	return change_mark(group, FAN_MARK_ADD, fd, mask);
}

bool file_events_remove_mark(int group, int fd, uint64_t mask)
{
	return change_mark(group, FAN_MARK_REMOVE, fd, mask) != -EACCES;
}

void file_events_remove_all_marks(int group)
{
	fanotify_mark(group, FAN_MARK_FLUSH, 0, AT_FDCWD, NULL);
}

static void fill_id(struct file_id *id, uint64_t file_system, const struct file_handle *handle)
{
	*id = (struct file_id){ 0 };
	if (handle->handle_bytes > sizeof(id->handle))
		return;
	id->file_system = file_system;
	id->type = handle->handle_type;
	id->size = handle->handle_bytes;
	memcpy(id->handle, handle->f_handle, id->size);
}

static void take_record(struct file_event *event, const struct fanotify_event_info_fid *record)
{
	const struct file_handle *handle = (const struct file_handle *)record->handle;
	const char *name = (const char *)handle->f_handle + handle->handle_bytes;
	uint8_t type = record->hdr.info_type;
	struct file_place *place =
		type == FAN_EVENT_INFO_TYPE_NEW_DFID_NAME ? &event->new_place : &event->place;
	uint64_t file_system;

	memcpy(&file_system, &record->fsid, sizeof(file_system));
	/* An event on a directory itself has the name ".". */
	if (type == FAN_EVENT_INFO_TYPE_FID || type == FAN_EVENT_INFO_TYPE_DFID ||
	    strcmp(name, ".") == 0) {
		fill_id(&event->file, file_system, handle);
	} else {
		fill_id(&place->directory, file_system, handle);
		place->name = name;
	}
}

/* Returns the event's size. The kernel aligns events to 4 bytes only. */
static size_t take_event(const char *bytes, pid_t self, struct file_event *event)
{
	struct fanotify_event_metadata header;

	memcpy(&header, bytes, sizeof(header));
	*event = (struct file_event){ .mask = header.mask, .is_ours = header.pid == self };
	for (size_t at = header.metadata_len; at < header.event_len;) {
		const struct fanotify_event_info_fid *record = (const void *)(bytes + at);

		take_record(event, record);
		at += record->hdr.len;
	}
	return header.event_len;
}

void file_events_read(int group, void (*handle)(const struct file_event *event))
{
	_Alignas(8) char buffer[BUFFER_BYTES];

	for (int reads = 0; reads < MAX_READS; reads++) {
		ssize_t size = read(group, buffer, sizeof(buffer));

		/* The kernel drops an event that it has failed to copy. */
		if (size < 0 && errno != EAGAIN)
			handle(&(struct file_event){ .mask = FAN_Q_OVERFLOW });
		if (size <= 0)
			return;

		pid_t self = getpid();

		for (size_t at = 0; at < (size_t)size;) {
			struct file_event event;

			at += take_event(buffer + at, self, &event);
			handle(&event);
		}
		if (size < BUFFER_BYTES - LONGEST_EVENT)
			return;
	}
}

/* Any other may change with no event: over a network, in a lower layer, or by a rollback. */
static bool is_local(uint64_t type)
{
	switch (type) {
	case EXT4_SUPER_MAGIC:
	case XFS_SUPER_MAGIC:
	case BTRFS_SUPER_MAGIC:
	case F2FS_SUPER_MAGIC:
	case TMPFS_MAGIC:
		return true;
	default:
		return false;
	}
}

int file_system_of(int fd, struct file_system *out)
{
	struct statfs status;

	if (fstatfs(fd, &status))
		return -errno;
	memcpy(&out->id, &status.f_fsid, sizeof(out->id));
	out->is_local = is_local((uint64_t)status.f_type);
	out->can_encrypt = status.f_type == EXT4_SUPER_MAGIC || status.f_type == F2FS_SUPER_MAGIC;
	return 0;
}

int file_id_of(int fd, uint64_t file_system, struct file_id *out)
{
	union {
		struct file_handle handle;
		uint8_t bytes[sizeof(struct file_handle) + sizeof(out->handle)];
	} room = { .handle.handle_bytes = sizeof(out->handle) };
	int mount;

	if (name_to_handle_at(fd, "", &room.handle, &mount, AT_EMPTY_PATH))
		return -errno;
	fill_id(out, file_system, &room.handle);
	return 0;
}

int file_id_compare(const void *left, const void *right)
{
	return memcmp(left, right, sizeof(struct file_id));
}
