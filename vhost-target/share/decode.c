/* SPDX-License-Identifier: BSD-3-Clause */
#include "decode.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>

/* What follows the fixed argument, in this order. */
enum { NAME = 1, NEW_NAME = 2, TEXT = 4 };

/* Before 7.36, INIT had no more than this. */
#define OLD_INIT_SIZE offsetof(struct fuse_init_in, flags2)
#define IN(name) sizeof(struct fuse_##name##_in)
#define OUT(name) sizeof(struct fuse_##name##_out)

static const struct shape {
	bool known;
	uint8_t argument, strings;
	uint16_t reply; /* where that is fixed */
} shapes[] = {
	[FUSE_INIT] = { true, IN(init), 0, OUT(init) },
	[FUSE_DESTROY] = { true, 0, 0, 0 },
	[FUSE_INTERRUPT] = { true, IN(interrupt), 0, 0 },
	[FUSE_FORGET] = { true, IN(forget), 0, 0 },
	[FUSE_BATCH_FORGET] = { true, IN(batch_forget), 0, 0 },
	[FUSE_LOOKUP] = { true, 0, NAME, OUT(entry) },
	[FUSE_GETATTR] = { true, IN(getattr), 0, OUT(attr) },
	[FUSE_STATX] = { true, IN(statx), 0, OUT(statx) },
	[FUSE_SETATTR] = { true, IN(setattr), 0, OUT(attr) },
	[FUSE_STATFS] = { true, 0, 0, OUT(statfs) },
	[FUSE_READLINK] = { true, 0, 0, 0 },
	[FUSE_SYMLINK] = { true, 0, NAME | TEXT, OUT(entry) },
	[FUSE_MKNOD] = { true, IN(mknod), NAME, OUT(entry) },
	[FUSE_MKDIR] = { true, IN(mkdir), NAME, OUT(entry) },
	[FUSE_LINK] = { true, IN(link), NAME, OUT(entry) },
	[FUSE_UNLINK] = { true, 0, NAME, 0 },
	[FUSE_RMDIR] = { true, 0, NAME, 0 },
	[FUSE_RENAME] = { true, IN(rename), NAME | NEW_NAME, 0 },
	[FUSE_RENAME2] = { true, IN(rename2), NAME | NEW_NAME, 0 },
	[FUSE_CREATE] = { true, IN(create), NAME, OUT(entry) + OUT(open) },
	[FUSE_TMPFILE] = { true, IN(create), TEXT, OUT(entry) + OUT(open) },
	[FUSE_OPEN] = { true, IN(open), 0, OUT(open) },
	[FUSE_OPENDIR] = { true, IN(open), 0, OUT(open) },
	[FUSE_RELEASE] = { true, IN(release), 0, 0 },
	[FUSE_RELEASEDIR] = { true, IN(release), 0, 0 },
	[FUSE_FLUSH] = { true, IN(flush), 0, 0 },
	[FUSE_READ] = { true, IN(read), 0, 0 },
	[FUSE_READDIR] = { true, IN(read), 0, 0 },
	[FUSE_READDIRPLUS] = { true, IN(read), 0, 0 },
	[FUSE_WRITE] = { true, IN(write), 0, OUT(write) },
	[FUSE_FSYNC] = { true, IN(fsync), 0, 0 },
	[FUSE_FSYNCDIR] = { true, IN(fsync), 0, 0 },
	[FUSE_SYNCFS] = { true, IN(syncfs), 0, 0 },
	[FUSE_FALLOCATE] = { true, IN(fallocate), 0, 0 },
	[FUSE_LSEEK] = { true, IN(lseek), 0, OUT(lseek) },
	[FUSE_COPY_FILE_RANGE] = { true, IN(copy_file_range), 0, OUT(write) },
	[FUSE_SETXATTR] = { true, IN(setxattr), TEXT, 0 },
	[FUSE_GETXATTR] = { true, IN(getxattr), TEXT, 0 },
	[FUSE_LISTXATTR] = { true, IN(getxattr), 0, 0 },
	[FUSE_REMOVEXATTR] = { true, 0, TEXT, 0 },
	[FUSE_GETLK] = { true, IN(lk), 0, OUT(lk) },
	[FUSE_SETLK] = { true, IN(lk), 0, 0 },
	[FUSE_SETLKW] = { true, IN(lk), 0, 0 },
	[FUSE_SETUPMAPPING] = { true, IN(setupmapping), 0, 0 },
	[FUSE_REMOVEMAPPING] = { true, IN(removemapping), 0, 0 },
	[PVFS_ATTACH_TABLE] = { true, IN(read), 0, 0 },
	[PVFS_SUBSCRIBE] = { true, 0, 0, 0 },
	[PVFS_UNSUBSCRIBE] = { true, 0, 0, 0 },
	[PVFS_READ_EVENTS] = { true, IN(read), 0, 0 },
};

struct cursor {
	const uint8_t *at;
	size_t left;
};

unsigned int slice_buffers(const struct iovec *iov, unsigned int count, size_t skip, size_t size,
			   struct iovec *out)
{
	unsigned int made = 0;

	for (unsigned int i = 0; i < count && size; i++) {
		size_t skipped = MIN(skip, iov[i].iov_len);
		size_t part = MIN(size, iov[i].iov_len - skipped);

		if (part)
			out[made++] = (struct iovec){ (uint8_t *)iov[i].iov_base + skipped, part };
		skip -= skipped;
		size -= part;
	}
	return made;
}

static int take_string(struct cursor *cursor, size_t longest, const char **out)
{
	size_t length = strnlen((const char *)cursor->at, cursor->left);

	if (length == cursor->left)
		return -EINVAL;
	*out = (const char *)cursor->at;
	cursor->at += length + 1;
	cursor->left -= length + 1;
	return length > longest ? -ENAMETOOLONG : 0;
}

static int take_name(struct cursor *cursor, const char **out)
{
	int rc = take_string(cursor, NAME_MAX, out);

	if (rc)
		return rc;
	return !**out || strchr(*out, '/') || strcmp(*out, ".") == 0 || strcmp(*out, "..") == 0 ?
		       -EINVAL :
		       0;
}

static int take_extensions(struct cursor cursor, struct message *message)
{
	struct {
		struct fuse_ext_header header;
		uint32_t count, first;
	} groups;

	while (cursor.left) {
		memset(&groups, 0, sizeof(groups));
		memcpy(&groups, cursor.at, MIN(cursor.left, sizeof(groups)));
		if (groups.header.size < sizeof(groups.header) || groups.header.size > cursor.left)
			return -EINVAL;
		if (groups.header.type == FUSE_EXT_GROUPS && groups.header.size >= sizeof(groups)) {
			message->has_group = groups.count > 0;
			message->group = groups.first;
		}
		cursor.at += groups.header.size;
		cursor.left -= groups.header.size;
	}
	return 0;
}

static int take_tail(struct ring_chain *chain, size_t size, unsigned int strings,
		     struct message *message)
{
	size_t extensions = message->header.total_extlen * 8UL;
	uint64_t listed = 0;

	if (size > sizeof(message->tail))
		return -E2BIG;
	if (extensions > size || (size && !ring_chain_pull(chain, message->tail, size)))
		return -EINVAL;

	struct cursor cursor = { message->tail, size - extensions };
	int rc = take_extensions((struct cursor){ cursor.at + cursor.left, extensions }, message);

	if (!rc && (strings & NAME))
		rc = take_name(&cursor, &message->name);
	if (!rc && (strings & NEW_NAME))
		rc = take_name(&cursor, &message->new_name);
	if (!rc && (strings & TEXT))
		rc = take_string(&cursor, PATH_MAX - 1, &message->text);

	if (message->header.opcode == FUSE_SETXATTR)
		listed = message->setxattr.size;
	if (message->header.opcode == FUSE_BATCH_FORGET)
		listed = message->batch_forget.count * sizeof(struct fuse_forget_one);
	if (message->header.opcode == FUSE_REMOVEMAPPING)
		listed = message->unmap.count * sizeof(struct fuse_removemapping_one);
	message->list = cursor.at;
	return rc ?: listed > cursor.left ? -EINVAL : 0;
}

/* Lowers a size that the guest may choose freely to what we give, and returns the reply's. */
static size_t reply_size(struct message *message)
{
	switch (message->header.opcode) {
	case FUSE_READ:
	case PVFS_ATTACH_TABLE:
		return message->read.size;
	case FUSE_READDIR:
	case FUSE_READDIRPLUS:
	case PVFS_READ_EVENTS:
		return message->read.size = MIN(message->read.size, SHARE_MAX_REPLY);
	case FUSE_GETXATTR:
	case FUSE_LISTXATTR:
		message->getxattr.size = MIN(message->getxattr.size, SHARE_MAX_REPLY);
		return message->getxattr.size ?: OUT(getxattr);
	default:
		return shapes[message->header.opcode].reply;
	}
}

static int take_data(const struct ring_chain *chain, size_t left, struct message *message)
{
	uint32_t size = message->read.size;

	if (size > SHARE_MAX_TRANSFER || message->read.offset > (uint64_t)INT64_MAX)
		return -EINVAL;
	if (message->header.opcode != FUSE_WRITE)
		message->data_count =
			slice_buffers(chain->iov + chain->readable, chain->writable,
				      sizeof(struct fuse_out_header), size, message->data);
	else if (size <= left)
		message->data_count =
			slice_buffers(chain->iov, chain->readable, 0, size, message->data);
	else
		return -EINVAL;
	return 0;
}

int decode_message(struct ring_chain *chain, uint64_t negotiated, struct message *message)
{
	struct fuse_in_header *header = &message->header;

	memset(message, 0, offsetof(struct message, data));
	if (!ring_chain_pull(chain, header, sizeof(*header)) || header->len < sizeof(*header) ||
	    header->len - sizeof(*header) > chain->readable_bytes)
		return -EINVAL;
	if (header->opcode >= sizeof(shapes) / sizeof(*shapes) || !shapes[header->opcode].known)
		return -ENOSYS;
	if (header->opcode >= PVFS_ATTACH_TABLE && !(negotiated & PVFS_INIT_VERSIONS))
		return -ENOSYS;

	const struct shape *shape = &shapes[header->opcode];
	size_t left = header->len - sizeof(*header), argument = shape->argument;

	if (header->opcode == FUSE_INIT && left < argument)
		argument = OLD_INIT_SIZE;
	if (header->opcode == FUSE_SETXATTR && !(negotiated & FUSE_SETXATTR_EXT))
		argument = FUSE_COMPAT_SETXATTR_IN_SIZE;
	if (argument > left || (argument && !ring_chain_pull(chain, &message->setattr, argument)))
		return -EINVAL;
	if (opcode_has_reply(header->opcode) &&
	    chain->writable_bytes < sizeof(struct fuse_out_header) + reply_size(message))
		return -EINVAL;

	if (opcode_has_data(header->opcode))
		return take_data(chain, left - argument, message);
	return take_tail(chain, left - argument, shape->strings, message);
}
