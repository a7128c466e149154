/* SPDX-License-Identifier: BSD-3-Clause */
#include "blk.h"

#include <linux/ioprio.h>
#include <linux/virtio_blk.h>

#include "device.h"
#include "spdk/likely.h"
#include "spdk/util.h"

#define SECTOR_SHIFT 9
#define FEATURE(name) (UINT64_C(1) << VIRTIO_BLK_F_##name)

_Static_assert(sizeof(struct virtio_blk_config) <= VHOST_CONFIG_BYTES, "the config must fit");
_Static_assert(PVFS_SERIAL_LENGTH == VIRTIO_BLK_ID_BYTES, "the serial fills the id");

uint64_t blk_features(const struct pvfs_volume_info *info)
{
	return FEATURE(SIZE_MAX) | FEATURE(SEG_MAX) | FEATURE(BLK_SIZE) | FEATURE(TOPOLOGY) |
	       FEATURE(MQ) | FEATURE(FLUSH) |
	       (info->read_only ? FEATURE(RO) : FEATURE(WRITE_ZEROES)) |
	       (info->can_discard ? FEATURE(DISCARD) : 0);
}

void blk_config(const struct pvfs_volume_info *info, uint8_t *config)
{
	uint32_t blocks_per_physical = info->physical_block_size / info->block_size;
	struct virtio_blk_config ours = {
		.capacity = info->size >> SECTOR_SHIFT,
		.size_max = BLK_SEGMENT_BYTES,
		.seg_max = BLK_SEGMENTS,
		.blk_size = info->block_size,
		.physical_block_exp = (uint8_t)spdk_u32log2(blocks_per_physical),
		.min_io_size = (uint16_t)blocks_per_physical,
		.wce = 1,
		.unused = PVFS_BLK_HAS_FLUSHED_WRITES,
		.num_queues = VHOST_MAX_QUEUES,
		.max_discard_sectors = BLK_MAX_BYTES >> SECTOR_SHIFT,
		.max_discard_seg = 1,
		.discard_sector_alignment = info->block_size >> SECTOR_SHIFT,
		.max_write_zeroes_sectors = BLK_MAX_BYTES >> SECTOR_SHIFT,
		.max_write_zeroes_seg = 1,
	};

	memcpy(config, &ours, sizeof(ours));
}

/* The volume checks the range itself. */
static inline int set_range(struct pvfs_io *io, enum pvfs_op op, uint64_t sector, uint64_t length)
{
	uint64_t most = op <= PVFS_OP_WRITE ? BLK_MAX_FIRMWARE_BYTES : BLK_MAX_BYTES;

	if (spdk_unlikely(sector > UINT64_MAX >> SECTOR_SHIFT || length > most))
		return VIRTIO_BLK_S_IOERR;
	io->op = op;
	io->offset = sector << SECTOR_SHIFT;
	io->length = length;
	/* Then it goes in pieces, and the base never holds up the reactor with all of it. */
	io->must_copy = length > BLK_MAX_BYTES;
	return BLK_SUBMIT;
}

static int decode_clearing(struct ring_chain *chain, struct pvfs_io *io, enum pvfs_op op)
{
	uint32_t known = op == PVFS_OP_WRITE_ZEROES ? VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP : 0;
	struct virtio_blk_discard_write_zeroes range;

	if (chain->writable || !ring_chain_pull(chain, &range, sizeof(range)) || chain->readable)
		return VIRTIO_BLK_S_IOERR;
	if (range.flags & ~known)
		return VIRTIO_BLK_S_UNSUPP;
	return set_range(io, op, range.sector, (uint64_t)range.num_sectors << SECTOR_SHIFT);
}

static inline enum pvfs_rank rank_of(uint32_t ioprio)
{
	uint32_t class = ioprio >> IOPRIO_CLASS_SHIFT;

	if (class == IOPRIO_CLASS_IDLE)
		return PVFS_RANK_IDLE;
	return class == IOPRIO_CLASS_RT ? PVFS_RANK_URGENT : PVFS_RANK_NORMAL;
}

int blk_decode(const struct pvfs_volume_info *info, struct ring_chain *chain, struct pvfs_io *io,
	       uint32_t *written, uint8_t *flushes)
{
	struct virtio_blk_outhdr header;

	if (spdk_unlikely(!ring_chain_pull(chain, &header, sizeof(header))))
		return VIRTIO_BLK_S_IOERR;
	ring_chain_drop_last_byte(chain);
	io->iov = chain->iov;
	io->iov_count = (int)(chain->readable + chain->writable);
	io->rank = rank_of(header.ioprio);

	switch (header.type) {
	case VIRTIO_BLK_T_IN:
		if (spdk_unlikely(chain->readable))
			return VIRTIO_BLK_S_IOERR;
		*written = (uint32_t)chain->writable_bytes;
		return set_range(io, PVFS_OP_READ, header.sector, chain->writable_bytes);
	case PVFS_BLK_T_FLUSHED_WRITE | PVFS_BLK_FLUSH_BEFORE:
	case PVFS_BLK_T_FLUSHED_WRITE | PVFS_BLK_FLUSH_AFTER:
	case PVFS_BLK_T_FLUSHED_WRITE | PVFS_BLK_FLUSH_BEFORE | PVFS_BLK_FLUSH_AFTER:
		*flushes = header.type & (PVFS_BLK_FLUSH_BEFORE | PVFS_BLK_FLUSH_AFTER);
		__attribute__((fallthrough));
	case VIRTIO_BLK_T_OUT:
		if (spdk_unlikely(chain->writable))
			return VIRTIO_BLK_S_IOERR;
		return set_range(io, PVFS_OP_WRITE, header.sector, chain->readable_bytes);
	case VIRTIO_BLK_T_FLUSH:
		return io->iov_count ? VIRTIO_BLK_S_IOERR : set_range(io, PVFS_OP_FLUSH, 0, 0);
	case VIRTIO_BLK_T_DISCARD:
		return decode_clearing(chain, io, PVFS_OP_DISCARD);
	case VIRTIO_BLK_T_WRITE_ZEROES:
		return decode_clearing(chain, io, PVFS_OP_WRITE_ZEROES);
	case VIRTIO_BLK_T_GET_ID:
		if (chain->readable || !chain->writable)
			return VIRTIO_BLK_S_IOERR;
		*written = (uint32_t)ring_chain_fill(chain, info->serial, VIRTIO_BLK_ID_BYTES);
		return VIRTIO_BLK_S_OK;
	default:
		return VIRTIO_BLK_S_UNSUPP;
	}
}

uint8_t blk_status(int error)
{
	if (spdk_likely(error == 0))
		return VIRTIO_BLK_S_OK;
	return error == -ENOTSUP ? VIRTIO_BLK_S_UNSUPP : VIRTIO_BLK_S_IOERR;
}
