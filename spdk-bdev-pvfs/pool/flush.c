/* SPDX-License-Identifier: BSD-3-Clause */
#include "flush.h"

#include "checkpoint.h"
#include "log.h"
#include "request.h"

void flush_receive(struct pvfs_io *io)
{
	struct pool *pool = io->internal.pool.channel->disk->pool;

	io_queue_add(&pool->flushing, io);
	worker_wake(&pool->flusher);
}

void flush_work(void *context)
{
	struct pool *pool = context;
	struct io_queue flushes = io_queue_take_all(&pool->flushing);

	/* Then the journal is filling. */
	if (!flushes.first) {
		log_commit(pool);
		return;
	}
	if (pool->failure) {
		fiber_lock(&pool->lock);
		checkpoint_recover(pool);
		fiber_unlock(&pool->lock);
	}

	int rc = log_commit_and_flush(pool);

	for (struct pvfs_io *io; (io = io_queue_take(&flushes));) {
		/* A page of the log, and a second flush. Further pages were paid for by the record.
		 */
		io->internal.overhead =
			(struct pvfs_io_overhead){ CHUNK_COPIES + 1, CHUNK_COPIES * PAGE_BYTES,
						   true };
		request_reply(io, STEP_COMPLETE, rc);
	}
}
