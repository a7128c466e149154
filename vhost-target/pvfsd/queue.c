/* SPDX-License-Identifier: BSD-3-Clause */
#include "queue.h"

#include <linux/virtio_blk.h>
#include <semaphore.h>

#include "blk.h"
#include "placement.h"
#include "spdk/likely.h"
#include "spdk/util.h"

/* The requests under way at once, of one ring and of one volume on a reactor. More wait in the
 * ring. */
#define MAX_DEPTH 256
#define MAX_LANE_DEPTH 512

/* What a volume may have under way even when others have used up the reactor's room. */
#define MIN_LANE_DEPTH 4

/* One turn's work, after which the reactor's other queues have theirs. */
#define TURN_REQUESTS 32
/* While all of those rest. Each turn has its own misses on the ring's indices. */
#define LONE_TURN_REQUESTS 64
#define TURN_BYTES (UINT64_C(1) << 20)

#define INLINE_BUFFERS 4

struct request {
	struct queue *queue;
	struct request *next_free;
	uint8_t *status;
	struct ram_file *pinned; /* that its buffers lie in, if the drive reaches them itself */
	uint32_t written;
	uint16_t head;
	uint8_t flushes; /* that a write has asked for */
	struct iovec iov[INLINE_BUFFERS];
	struct pvfs_io io;
	uint64_t offset, length; /* of a write that waits for a flush */
} __attribute__((aligned(SPDK_CACHE_LINE_SIZE)));

/* The reactor owns it from attach() until it posts `drained`. */
struct queue {
	struct reactor_task task;
	struct ring *ring;
	unsigned int in_flight, depth;
	bool starting, stopping;
	bool fault_reported;
	bool write_through;
	bool has_taken; /* a request, since it started */
	bool fails_flushes;
	struct request *free; /* a stack, so that the ones in use stay in the cache */
	struct port_lane *lane;
	struct reactor *reactor;
	const struct pvfs_volume_info *info;

	struct port *port;
	struct vhost_queue *vhost;
	bool attached;
	sem_t drained;
	/* Each request's room for a long chain. Pages that no chain has reached cost no memory. */
	struct iovec (*long_iov)[BLK_MAX_BUFFERS];
	size_t mapping_size;
	struct request requests[];
};

static void publish(struct queue *queue)
{
	if (ring_publish(queue->ring) && queue->vhost->call_fd >= 0 &&
	    vhost_signal(&queue->reactor->signaller, queue->vhost->call_fd))
		pvfs_count(&queue->lane->counters->interrupts, 1);
}

/* Also after a failure, which may have filled some of the buffers. */
static void mark_written(const struct request *request, const struct guest_memory *memory)
{
	size_t left = spdk_min(request->written, BLK_MAX_FIRMWARE_BYTES), size;

	for (const struct iovec *iov = request->io.iov; left; iov++, left -= size) {
		size = spdk_min(iov->iov_len, left);
		guest_memory_mark(memory, iov->iov_base, size);
	}
	guest_memory_mark(memory, request->status, 1);
}

static inline void free_request(struct request *request)
{
	struct queue *queue = request->queue;

	request->next_free = queue->free;
	queue->free = request;
	queue->lane->in_flight--;
	queue->reactor->room++;

	/* Completions are published together at the next turn, unless no more can come. */
	if (--queue->in_flight == 0)
		publish(queue);
}

static inline void finish(struct request *request, uint8_t status)
{
	struct queue *queue = request->queue;

	*request->status = status;
	if (guest_memory_is_watched(queue->ring->memory))
		mark_written(request, queue->ring->memory);
	if (spdk_unlikely(status != VIRTIO_BLK_S_OK)) {
		request->written = 0;
		pvfs_count(&queue->lane->counters->errors, 1);
	}
	ring_complete(queue->ring, request->head, request->written + 1);
	free_request(request);
}

static void io_done(struct pvfs_io *io, int error)
{
	struct request *request = SPDK_CONTAINEROF(io, struct request, io);
	const struct queue *queue = request->queue;
	bool intact = !request->pinned || dma_end(request->pinned, queue->reactor->index);

	request->pinned = NULL;
	/* Its data may have come from, or gone to, the zeros that took the memory's place. */
	if (!intact || guest_memory_is_lost(queue->ring->memory))
		error = -EFAULT;
	/* Left unanswered, it stays in the in-flight log, and is served when the drive is back. */
	if (spdk_unlikely(error) && queue->ring->log && pvfs_drive_is_gone(queue->port->volume))
		free_request(request);
	else
		finish(request, blk_status(error));
}

static void submit_flush(struct request *request, void (*done)(struct pvfs_io *, int))
{
	const struct queue *queue = request->queue;
	struct pvfs_io *io = &request->io;

	io->op = PVFS_OP_FLUSH;
	io->offset = io->length = 0;
	io->implied = !request->flushes;
	io->done = done;
	pvfs_submit(queue->lane->channel, io);
	if (queue->stopping)
		pvfs_hurry(queue->lane->channel);
}

static void flush_then_finish(struct pvfs_io *io, int error)
{
	if (error)
		io_done(io, error);
	else
		submit_flush(SPDK_CONTAINEROF(io, struct request, io), io_done);
}

static inline enum ring_walk_result walk(struct queue *queue, struct request *request,
					 struct ring_chain *chain)
{
	chain->iov = request->iov;
	chain->capacity = INLINE_BUFFERS;

	enum ring_walk_result result = ring_walk(queue->ring, request->head, chain);

	if (spdk_likely(result != RING_CHAIN_TOO_LONG))
		return result;
	chain->iov = queue->long_iov[request - queue->requests];
	chain->capacity = BLK_MAX_BUFFERS;
	return ring_walk(queue->ring, request->head, chain);
}

static inline void choose_dma(struct queue *queue, struct request *request)
{
	struct pvfs_io *io = &request->io;

	if (!io->must_copy)
		request->pinned = dma_begin(queue->ring->memory, queue->reactor->index, io);
	io->must_copy = !request->pinned;
	pvfs_count(&queue->lane->counters->copied, io->must_copy);
}

static inline void submit(struct queue *queue, struct request *request)
{
	struct pvfs_io *io = &request->io;
	bool writes = io->op == PVFS_OP_WRITE || io->op == PVFS_OP_WRITE_ZEROES;
	/* A driver that declined VIRTIO_BLK_F_FLUSH, as firmware does, takes writes as durable. */
	bool must_last =
		(request->flushes & PVFS_BLK_FLUSH_AFTER) || (queue->write_through && writes);

	if (queue->info->needs_dma && io->op <= PVFS_OP_WRITE && io->length)
		choose_dma(queue, request);
	io->implied = false;
	io->done = must_last ? flush_then_finish : io_done;
	pvfs_submit(queue->lane->channel, io);
}

static void write_after_flush(struct pvfs_io *io, int error)
{
	struct request *request = SPDK_CONTAINEROF(io, struct request, io);
	struct queue *queue = request->queue;

	if (error) {
		io_done(io, error);
		return;
	}
	io->op = PVFS_OP_WRITE;
	io->offset = request->offset;
	io->length = request->length;
	/* Many may have waited for one flush, and go in one turn. A copy takes its turns. */
	io->must_copy = io->length > TURN_BYTES;
	submit(queue, request);
	if (queue->stopping)
		pvfs_hurry(queue->lane->channel);
}

/* Returns the bytes that the request moves. It was not taken if the ring then has a fault. */
static inline uint64_t start(struct queue *queue, uint16_t head)
{
	struct request *request = queue->free;
	struct pvfs_io *io = &request->io;
	struct ring_chain chain;

	request->head = head;
	enum ring_walk_result result = walk(queue, request, &chain);

	/* Completed without a status, a failed write could pass for a good one. */
	if (spdk_unlikely(!chain.last_byte)) {
		if (result != RING_CHAIN_BROKEN)
			ring_fail(queue->ring, "a request has no writable status byte");
		return 0;
	}

	ring_take(queue->ring, head);
	queue->free = request->next_free;
	queue->in_flight++;
	queue->lane->in_flight++;
	queue->reactor->room--;
	request->status = chain.last_byte;
	__builtin_prefetch(request->status, 1);
	request->written = 0;
	request->flushes = 0;

	int status = result == RING_CHAIN_OK ? blk_decode(queue->info, &chain, io,
							  &request->written, &request->flushes) :
					       VIRTIO_BLK_S_IOERR;

	/* Part of the header may have been read as zeros, which would name another sector. */
	if (guest_memory_is_lost(queue->ring->memory))
		status = VIRTIO_BLK_S_IOERR;
	if (spdk_unlikely(queue->fails_flushes) && status == BLK_SUBMIT &&
	    (io->op == PVFS_OP_FLUSH || request->flushes))
		status = VIRTIO_BLK_S_IOERR;
	if (spdk_unlikely(status != BLK_SUBMIT)) {
		finish(request, (uint8_t)status);
		return 0;
	}

	uint64_t length = io->length;

	if (spdk_unlikely(request->flushes & PVFS_BLK_FLUSH_BEFORE)) {
		request->offset = io->offset;
		request->length = length;
		submit_flush(request, write_after_flush);
	} else {
		submit(queue, request);
	}
	return length;
}

static void report_fault(struct queue *queue)
{
	queue->fault_reported = true;
	pvfs_count(&queue->lane->counters->queue_faults, 1);
	port_log(queue->port, "queue %u is stopped until the guest resets it: %s",
		 queue->vhost->index, queue->ring->fault);
	if (queue->vhost->error_fd >= 0)
		vhost_signal(&queue->reactor->signaller, queue->vhost->error_fd);
}

static inline unsigned int turn_size(const struct queue *queue)
{
	bool is_alone = queue->reactor->task_count - queue->reactor->resting_count == 1;
	unsigned int size = is_alone ? LONE_TURN_REQUESTS : TURN_REQUESTS;

	size = spdk_min(size, queue->depth - queue->in_flight);
	size = spdk_min(size, MAX_LANE_DEPTH - queue->lane->in_flight);
	if (spdk_likely(queue->reactor->room >= LONE_TURN_REQUESTS))
		return size;

	int room = queue->reactor->room + (int)pvfs_held_requests();
	int assured = MIN_LANE_DEPTH - (int)queue->lane->in_flight;

	return spdk_min(size, (unsigned int)spdk_max(spdk_max(room, assured), 0));
}

static enum task_state drain(struct queue *queue)
{
	if (queue->in_flight)
		return TASK_WAITS;
	reactor_remove(queue->reactor, &queue->task);
	sem_post(&queue->drained);
	return TASK_GONE;
}

/* The in-flight log does not follow a guest to another host. */
static bool must_replay(const struct queue *queue)
{
	return queue->info->remote && queue->ring->to_replay && !queue->ring->fault;
}

static enum task_state poll_queue(struct reactor_task *task)
{
	struct queue *queue = SPDK_CONTAINEROF(task, struct queue, task);
	struct ring *ring = queue->ring;
	bool completed = ring_unpublished(ring);
	uint16_t heads[LONE_TURN_REQUESTS];

	if (completed)
		publish(queue);
	if (spdk_unlikely(queue->stopping) && !must_replay(queue))
		return drain(queue);
	if (spdk_unlikely(queue->starting)) {
		if (pvfs_owes(queue->lane->channel) || pvfs_awaits_lease(queue->port->volume))
			return TASK_WAITS;
		queue->starting = false;
		if (ring->log)
			__atomic_store_n(&ring->log->served, 1, __ATOMIC_RELAXED);
	}

	unsigned int size = turn_size(queue), waiting = ring_peek(ring, heads, size);
	uint64_t bytes = 0;

	if (spdk_unlikely(waiting && !queue->has_taken)) {
		queue->has_taken = true;
		vhost_queue_mark_busy(queue->vhost);
	}
	for (unsigned int i = 0; i < waiting && bytes < TURN_BYTES && !ring->fault; i++)
		bytes += start(queue, heads[i]);

	if (spdk_unlikely(ring->fault && !queue->fault_reported))
		report_fault(queue);
	if (completed || waiting)
		return TASK_WORKED;
	return queue->in_flight || !size ? TASK_WAITS : TASK_IDLE;
}

static void attach(void *argument)
{
	struct queue *queue = argument;

	/* The port keeps it: for some bases, giving a channel back blocks the reactor. */
	if (!queue->lane->channel)
		queue->lane->channel = spdk_get_io_channel(queue->port->volume);
	queue->attached = queue->lane->channel && reactor_add(queue->reactor, &queue->task);
	if (!queue->attached)
		return;
	queue->lane->counters = pvfs_thread_counters(queue->lane->channel);

	/* The last interrupt may have gone to a descriptor that has since been replaced. */
	if (queue->ring->next_used != 0 || queue->ring->has_published)
		publish(queue);
}

static void detach(void *argument)
{
	struct queue *queue = argument;

	queue->stopping = true;
	reactor_rouse(queue->reactor, &queue->task);
	if (queue->in_flight)
		pvfs_hurry(queue->lane->channel);
}

static struct queue *allocate(unsigned int depth)
{
	size_t head_size = sizeof(struct queue) + depth * sizeof(struct request);
	size_t size = head_size + depth * sizeof(struct iovec[BLK_MAX_BUFFERS]);
	struct queue *queue =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (queue == MAP_FAILED)
		return NULL;
	madvise(queue, size, MADV_NOHUGEPAGE);
	queue->mapping_size = size;
	queue->long_iov = (void *)((char *)queue + head_size);
	queue->depth = depth;
	for (unsigned int i = depth; i-- > 0;) {
		queue->requests[i].queue = queue;
		queue->requests[i].next_free = queue->free;
		queue->free = &queue->requests[i];
	}
	return queue;
}

static void leave_reactor(const struct queue *queue)
{
	queue->reactor->load--;
	queue->lane->queues--;
}

static bool join_reactor(struct queue *queue, struct reactor *reactor)
{
	queue->reactor = reactor;
	queue->lane = &queue->port->lanes[reactor->index];
	reactor->load++;
	queue->lane->queues++;
	reactor_call(reactor, attach, queue);
	if (!queue->attached)
		leave_reactor(queue);
	return queue->attached;
}

/* A disk that was unplugged has lost its cache, with writes that the guest may be yet to flush. */
static bool disk_was_replugged(struct port *port, struct inflight_log *log)
{
	uint64_t now = port->info->disk_sequence;
	uint64_t first = log ? __atomic_load_n(&log->disk_sequence, __ATOMIC_RELAXED) : 0;

	if (log && !first)
		__atomic_store_n(&log->disk_sequence, now, __ATOMIC_RELAXED);
	if (!first || !now || first == now || port->info->read_only)
		return false;
	port_log(
		port,
		"its disk was plugged in anew, and may have lost writes: flushes fail until the guest restarts");
	return true;
}

int queue_start(struct port *port, struct vhost_queue *vhost)
{
	struct queue *queue = allocate(spdk_min(vhost->ring.mask + 1U, MAX_DEPTH));

	if (!queue)
		return -ENOMEM;
	queue->task = (struct reactor_task){ .poll = poll_queue,
					     .ring = &vhost->ring,
					     .kick_fd = vhost->kick_fd };
	queue->starting = true;
	port->migrating = guest_memory_is_watched(vhost->ring.memory);
	queue->port = port;
	queue->info = port->info;
	queue->vhost = vhost;
	queue->ring = &vhost->ring;
	queue->write_through = !(vhost->features & UINT64_C(1) << VIRTIO_BLK_F_FLUSH);
	queue->fails_flushes = disk_was_replugged(port, vhost->ring.log);
	sem_init(&queue->drained, 0, 0);

	/* After a failed reset a drive gives no new queue, but the application's thread has one. */
	if (!join_reactor(queue, placement_choose(port)) &&
	    !join_reactor(queue, reactor_of_application())) {
		munmap(queue, queue->mapping_size);
		return -ENOMEM;
	}
	vhost->device_data = queue;
	return 0;
}

void queue_stop(struct vhost_queue *vhost)
{
	struct queue *queue = vhost->device_data;

	reactor_call(queue->reactor, detach, queue);
	while (sem_wait(&queue->drained))
		continue;
	leave_reactor(queue);
	munmap(queue, queue->mapping_size);
}
