/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The input says how a chain is cut, and then is its contents. Whatever the decoder accepts must
 * keep the promises of decode.h.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "decode.h"
#include "versions.h"

#define PIECES 4
/* So that the last writable buffer can be a table. */
#define LAST_PIECE_UNIT 65

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition)
{
	if (!condition)
		abort();
}

static void check_name(const char *name)
{
	require(!name || (*name && !strchr(name, '/') && strlen(name) <= NAME_MAX &&
			  strcmp(name, ".") != 0 && strcmp(name, "..") != 0));
}

/* Whatever is taken for a table must have room for the version of any node. */
static void use_table(const struct message *message)
{
	if (versions_attach(message->data, message->data_count))
		return;
	versions_note_request(message->header.unique);
	versions_bump_content(message->header.nodeid);
	versions_bump_all(true);
	versions_set_has_events(true);
	versions_beat();
	versions_detach();
}

static void check(const struct message *message, uint64_t negotiated, uint64_t room)
{
	uint32_t opcode = message->header.opcode;
	size_t listed = opcode == FUSE_SETXATTR	    ? message->setxattr.size :
			opcode == FUSE_BATCH_FORGET ? message->batch_forget.count * 16UL :
						      0;
	size_t total = 0;

	require(opcode < PVFS_ATTACH_TABLE || (negotiated & PVFS_INIT_VERSIONS));
	require(opcode != PVFS_READ_EVENTS ||
		(message->read.size <= SHARE_MAX_REPLY &&
		 sizeof(struct fuse_out_header) + message->read.size <= room));
	check_name(message->name);
	check_name(message->new_name);
	require(!message->text || strlen(message->text) < PATH_MAX);
	require(!listed || (size_t)(message->list - message->tail) + listed <= message->header.len);
	for (unsigned int i = 0; i < message->data_count; i++) {
		memset(message->data[i].iov_base, 1, message->data[i].iov_len);
		total += message->data[i].iov_len;
	}
	require(total == (opcode_has_data(opcode) ? message->read.size : 0));
	if (opcode == PVFS_ATTACH_TABLE)
		use_table(message);
}

/* Each buffer is an allocation of its own, so that ASan sees any step outside. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct message message;
	struct iovec iov[2 * PIECES];
	void *buffers[2 * PIECES];
	struct ring_chain chain = { .iov = iov };
	const uint8_t *cuts = data;
	unsigned int count = 0;

	if (size <= sizeof(buffers) / sizeof(*buffers))
		return 0;
	data += sizeof(buffers) / sizeof(*buffers);
	size -= sizeof(buffers) / sizeof(*buffers);
	for (int i = 0; i < 2 * PIECES; i++) {
		bool readable = i < PIECES;
		size_t length = readable && (i == PIECES - 1 || cuts[i] > size) ? size : cuts[i];

		if (i == 2 * PIECES - 1 && (cuts[PIECES - 1] & 4))
			length *= LAST_PIECE_UNIT;
		if (!length)
			continue;
		buffers[count] = calloc(1, length);
		iov[count] = (struct iovec){ buffers[count], length };
		require(buffers[count++]);
		*(readable ? &chain.readable : &chain.writable) += 1;
		*(readable ? &chain.readable_bytes : &chain.writable_bytes) += length;
		if (readable) {
			memcpy(buffers[count - 1], data, length);
			data += length;
			size -= length;
		}
	}

	uint64_t negotiated = (cuts[PIECES - 1] & 1 ? FUSE_SETXATTR_EXT : 0) |
			      (cuts[PIECES - 1] & 2 ? PVFS_INIT_VERSIONS : 0);

	if (decode_message(&chain, negotiated, &message) == 0)
		check(&message, negotiated, chain.writable_bytes);
	while (count)
		free(buffers[--count]);
	return 0;
}
