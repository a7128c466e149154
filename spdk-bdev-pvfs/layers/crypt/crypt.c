/* SPDX-License-Identifier: BSD-3-Clause */
#include "crypt.h"

#include "io/buffers.h"
#include "io/mailbox.h"
#include "io/split.h"
#include "spdk/likely.h"
#include "spdk/util.h"

struct crypt_channel {
	struct layer_channel layer;
	struct layer_channel *below;
	const struct pool_key *key;
	struct buffer_share buffers;
	struct crypt_request *free;
	struct io_queue waiting; /* for a buffer */
	bool is_starting;
};

struct crypt_request {
	struct pvfs_io *whole;
	struct crypt_channel *channel;
	struct crypt_request *next_free;
	struct buffer buffer;
	struct iovec iov;
	struct pvfs_io io;
};

static void start_waiting(struct crypt_channel *channel);

static void request_done(struct pvfs_io *io, int status)
{
	struct crypt_request *request = SPDK_CONTAINEROF(io, struct crypt_request, io);
	struct crypt_channel *channel = request->channel;
	struct pvfs_io *whole = request->whole;

	if (!status && whole->op == PVFS_OP_READ) {
		key_decrypt(channel->key, whole->offset, request->buffer.bytes, whole->length);
		io_copy(whole, whole->offset, request->buffer.bytes, whole->length);
	}
	io_add_overhead(whole, io);
	buffer_put(&channel->buffers, &request->buffer);
	request->next_free = channel->free;
	channel->free = request;
	whole->done(whole, status);
	if (spdk_unlikely(channel->waiting.first != NULL))
		start_waiting(channel);
}

static void send_request(struct crypt_request *request)
{
	const struct pvfs_io *whole = request->whole;
	struct pvfs_io *io = &request->io;
	uint8_t *bytes = request->buffer.bytes;

	io->op = whole->op == PVFS_OP_WRITE_ZEROES ? PVFS_OP_WRITE : whole->op;
	if (whole->op == PVFS_OP_WRITE)
		io_copy(whole, whole->offset, bytes, whole->length);
	if (whole->op == PVFS_OP_WRITE_ZEROES)
		memset(bytes, 0, whole->length);
	if (io->op == PVFS_OP_WRITE)
		key_encrypt(request->channel->key, whole->offset, bytes, whole->length);
	request->iov = (struct iovec){ bytes, whole->length };
	io->done = request_done;
	io->offset = whole->offset + CRYPT_OFFSET;
	io->length = whole->length;
	io->iov = &request->iov;
	io->iov_count = bytes != NULL;
	io->internal.overhead = (struct pvfs_io_overhead){ 0 };
	layer_submit(request->channel->below, io);
}

/* NULL if it must wait for one that is under way, or else memory is out. */
static struct crypt_request *request_for(struct crypt_channel *channel, struct pvfs_io *io)
{
	if (spdk_unlikely(!channel->free))
		channel->free = calloc(1, sizeof(*channel->free));

	struct crypt_request *request = channel->free;

	if (!request || (io->op != PVFS_OP_DISCARD &&
			 !buffer_take(&channel->buffers, &request->buffer, io->length)))
		return NULL;
	channel->free = request->next_free;
	request->whole = io;
	request->channel = channel;
	return request;
}

/* A request that ends at once comes back here, and must not nest. */
static void start_waiting(struct crypt_channel *channel)
{
	if (channel->is_starting)
		return;
	channel->is_starting = true;
	for (struct pvfs_io *io; (io = channel->waiting.first);) {
		struct crypt_request *request = request_for(channel, io);

		if (!request && channel->buffers.bytes)
			break;
		io_queue_take(&channel->waiting);
		if (request)
			send_request(request);
		else
			io->done(io, -ENOMEM);
	}
	channel->is_starting = false;
}

static uint64_t next_piece(struct layer_channel *channel, const struct pvfs_io *whole,
			   uint64_t offset, uint64_t left)
{
	return spdk_min(left, BUFFER_MAX_BYTES - offset % BUFFER_MAX_BYTES);
}

static void submit(struct layer_channel *layer_channel, struct pvfs_io *io)
{
	struct crypt_channel *channel =
		SPDK_CONTAINEROF(layer_channel, struct crypt_channel, layer);

	if (io->op == PVFS_OP_FLUSH) {
		layer_submit(channel->below, io);
	} else if (io->length > BUFFER_MAX_BYTES && io->op != PVFS_OP_DISCARD) {
		io_split(layer_channel, io, next_piece);
	} else {
		io_queue_add(&channel->waiting, io);
		start_waiting(channel);
	}
}

static void close_channel(struct layer_channel *layer_channel)
{
	struct crypt_channel *channel =
		SPDK_CONTAINEROF(layer_channel, struct crypt_channel, layer);

	for (struct crypt_request *request = channel->free, *next; request; request = next) {
		next = request->next_free;
		free(request);
	}
	if (channel->below)
		channel->below->close(channel->below);
	buffer_share_close(&channel->buffers);
	free(channel);
}

static struct layer_channel *open_channel(struct layer *layer)
{
	struct crypt *crypt = SPDK_CONTAINEROF(layer, struct crypt, layer);
	struct crypt_channel *channel = malloc(sizeof(*channel));
	struct layer *below = crypt->below;

	if (!channel)
		return NULL;
	*channel = (struct crypt_channel){ .layer = { .submit = submit, .close = close_channel },
					   .below = below->open_channel(below),
					   .key = crypt->key };
	if (channel->below && buffer_share_open(&channel->buffers) == 0)
		return &channel->layer;
	close_channel(&channel->layer);
	return NULL;
}

void crypt_init(struct crypt *crypt, struct layer *below, struct pool_key *key)
{
	*crypt = (struct crypt){ .layer = { open_channel, below->block_size, PVFS_OP_WRITE },
				 .below = below,
				 .key = key };
}
