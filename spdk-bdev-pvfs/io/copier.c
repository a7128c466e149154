/* SPDX-License-Identifier: BSD-3-Clause */
#include "copier.h"

#include "spdk/env.h"
#include "spdk/util.h"

#define SLOT_BYTES (UINT64_C(256) << 10)
#define BUFFER_ALIGNMENT 4096

int copier_open(struct copier *copier)
{
	*copier = (struct copier){ .buffers = spdk_dma_malloc(COPIER_SLOTS * SLOT_BYTES,
							      BUFFER_ALIGNMENT, NULL) };
	for (struct copy_slot *slot = copier->slots; slot < copier->slots + COPIER_SLOTS; slot++) {
		slot->copier = copier;
		slot->next_free = copier->free;
		copier->free = slot;
	}
	return copier->buffers ? 0 : -ENOMEM;
}

void copier_close(struct copier *copier)
{
	copier_wait(copier);
	spdk_dma_free(copier->buffers);
	copier->buffers = NULL;
}

static void end_slot(struct copy_slot *slot, int status, bool is_target)
{
	struct copier *copier = slot->copier;

	if (status && !copier->status) {
		copier->status = status;
		copier->is_target = is_target;
	}
	slot->next_free = copier->free;
	copier->free = slot;
	copier->busy--;
	waiter_done(&copier->ended, 0);
}

static void written(struct pvfs_io *io, int status)
{
	end_slot(SPDK_CONTAINEROF(io, struct copy_slot, io), status, true);
}

static void submit(struct copy_slot *slot, struct layer_channel *channel, enum pvfs_op op,
		   uint64_t offset, void (*done)(struct pvfs_io *, int))
{
	slot->io = (struct pvfs_io){ .done = done,
				     .op = op,
				     .offset = offset,
				     .length = slot->buffer.iov_len,
				     .iov = &slot->buffer,
				     .iov_count = op <= PVFS_OP_WRITE };
	layer_submit(channel, &slot->io);
}

static void was_read(struct pvfs_io *io, int status)
{
	struct copy_slot *slot = SPDK_CONTAINEROF(io, struct copy_slot, io);

	if (status)
		end_slot(slot, status, false);
	else
		submit(slot, slot->to, PVFS_OP_WRITE, io->offset, written);
}

void copier_copy(struct copier *copier, struct layer_channel *from, struct layer_channel *to,
		 uint64_t offset, uint64_t length)
{
	for (uint64_t part; length && !copier->status; offset += part, length -= part) {
		while (!copier->free)
			waiter_wait(&copier->ended);

		struct copy_slot *slot = copier->free;

		part = from ? spdk_min(length, SLOT_BYTES - offset % SLOT_BYTES) : length;
		copier->free = slot->next_free;
		copier->busy++;
		slot->to = to;
		slot->buffer = (struct iovec){
			copier->buffers + (size_t)(slot - copier->slots) * SLOT_BYTES, part
		};
		if (from)
			submit(slot, from, PVFS_OP_READ, offset, was_read);
		else
			submit(slot, to, PVFS_OP_WRITE_ZEROES, offset, written);
		fiber_pace();
	}
}

int copier_wait(struct copier *copier)
{
	while (copier->busy)
		waiter_wait(&copier->ended);
	return copier->status;
}
