/* SPDX-License-Identifier: BSD-3-Clause */
#include "uring.h"

#include <liburing.h>

static struct io_uring ring = { .ring_fd = -1 };
static bool is_usable;

int uring_start(void)
{
	/* Not allowed, and so refused: other flags of an entry, and every registration. */
	struct io_uring_restriction allowed[] = {
		{ .opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_READV },
		{ .opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_WRITEV },
		{ .opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_FSYNC },
		{ .opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_NOP },
		{ .opcode = IORING_RESTRICTION_SQE_FLAGS_ALLOWED, .sqe_flags = IOSQE_ASYNC },
	};
	int rc = io_uring_queue_init(URING_DEPTH, &ring, IORING_SETUP_R_DISABLED);

	if (rc)
		return rc;
	rc = io_uring_register_restrictions(&ring, allowed, sizeof(allowed) / sizeof(*allowed)) ?:
		     io_uring_enable_rings(&ring);
	if (rc)
		io_uring_queue_exit(&ring);
	is_usable = !rc;
	return rc;
}

int uring_fd(void)
{
	return is_usable ? ring.ring_fd : -1;
}

bool uring_submit(const struct transfer *transfer, const struct iovec *data, unsigned int count,
		  void *tag)
{
	struct io_uring_sqe *entry = is_usable ? io_uring_get_sqe(&ring) : NULL;
	int fd = transfer->handle->fd;

	if (!entry)
		return false;
	if (transfer->kind == TRANSFER_READ)
		io_uring_prep_readv(entry, fd, data, count, transfer->offset);
	else if (transfer->kind == TRANSFER_WRITE)
		io_uring_prep_writev2(entry, fd, data, count, transfer->offset, transfer->flags);
	else
		io_uring_prep_fsync(entry, fd,
				    transfer->flags == RWF_DSYNC ? IORING_FSYNC_DATASYNC : 0);
	io_uring_sqe_set_data(entry, tag);
	/* XFS would otherwise wait for the device within our call. */
	if (transfer->kind == TRANSFER_WRITE && (transfer->flags & (RWF_SYNC | RWF_DSYNC)))
		io_uring_sqe_set_flags(entry, IOSQE_ASYNC);

	io_uring_submit(&ring);
	if (io_uring_sq_ready(&ring) == 0)
		return true;
	/* The kernel was short of memory. The entry cannot be taken back, so it is made harmless.
	 */
	io_uring_prep_nop(entry);
	io_uring_sqe_set_data(entry, NULL);
	return false;
}

void *uring_reap(int *result)
{
	struct io_uring_cqe *entry;
	void *tag = NULL;

	while (!tag && is_usable && io_uring_cq_ready(&ring) &&
	       io_uring_peek_cqe(&ring, &entry) == 0) {
		tag = io_uring_cqe_get_data(entry);
		*result = entry->res;
		io_uring_cqe_seen(&ring, entry);
	}
	return tag;
}
