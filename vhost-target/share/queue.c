/* SPDX-License-Identifier: BSD-3-Clause */
#include "queue.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#include "crew.h"
#include "deadlocks.h"
#include "event.h"
#include "log.h"
#include "options.h"
#include "statistics.h"
#include "waiters.h"

/* An operation that took so long is expected to do so the next time too. */
#define SLOW_NS 300000
/* Copying is no wait, and a thread that polled meanwhile might take the core from it. */
#define COPY_NS_A_BYTE 2
#define LARGEST_BATCHED (64U << 10)
#define OPCODES 64

static struct vhost_signaller signaller;
static int wake_fd;
static unsigned int in_uring;
static unsigned int busy_threads; /* the leader, and former ones whose request is not collected */
static bool was_slow[OPCODES], is_leaving;

/* From former leaders. */
static pthread_mutex_t handed_lock = PTHREAD_MUTEX_INITIALIZER;
static struct jobs handed = TAILQ_HEAD_INITIALIZER(handed);
static atomic_bool has_handed;

int queues_init(int fd)
{
	wake_fd = fd;
	return vhost_signaller_init(&signaller);
}

void queues_note_new_leader(void)
{
	busy_threads++;
}

bool queues_are_saturated(void)
{
	return busy_threads > options.threads + 1;
}

static struct job *keep(const struct job *job)
{
	struct job *kept = malloc(sizeof(*kept));

	if (!kept)
		give_up("keeping a request");
	*kept = *job;
	return kept;
}

static void publish(struct queue *queue)
{
	struct vhost_queue *vhost = queue->vhost;

	answer_batch_cut(&queue->batch);
	if (ring_publish(&vhost->ring) && vhost->call_fd >= 0)
		count(&record->interrupts, vhost_signal(&signaller, vhost->call_fd));
}

void queue_publish_due(struct queue *queue, uint64_t now_ns)
{
	if (queue->batch.held && queue->batch.due_ns <= now_ns)
		publish(queue);
}

static bool took_long(const struct job *job)
{
	return clock_ns() - job->started_ns > SLOW_NS + (uint64_t)job->data_size * COPY_NS_A_BYTE;
}

static void complete(const struct job *job)
{
	struct queue *queue = job->queue;

	if (job->opcode == FUSE_SETLKW)
		deadlocks_end_wait(job->unique);
	ring_complete(&queue->vhost->ring, job->head, job->written);
	if (!is_leaving &&
	    (!job->batched_task || answer_batch_add(&queue->batch, job->batched_task, clock_ns())))
		publish(queue);
	queue->in_flight--;
	count(&record->in_flight, UINT64_MAX);

	uint64_t ns = clock_ns() - job->started_ns;

	count_request(dispatch_kind(job->opcode), ns, job->result);
	if (options.log_level >= LEVEL_DEBUG)
		say(LEVEL_DEBUG, "opcode %u: %d in %lu ns", job->opcode, job->result, ns);
}

/* Any thread may do this. */
static void write_reply(struct job *job, const struct ring_chain *chain, struct request *request)
{
	struct fuse_out_header *header = &request->out_header;
	uint32_t size = (uint32_t)MAX(job->result, 0);

	if (!opcode_has_reply(job->opcode) || chain->writable_bytes < sizeof(*header))
		return;
	if (job->opcode == FUSE_WRITE && job->result >= 0) {
		request->out.write = (struct fuse_write_out){ .size = size };
		size = sizeof(request->out.write);
	}
	if (sizeof(*header) + size > chain->writable_bytes) {
		job->result = -ERANGE;
		size = 0;
	}
	job->written = (uint32_t)sizeof(*header) + size;
	*header = (struct fuse_out_header){ job->written, MIN(job->result, 0), job->unique };
	ring_chain_fill(chain, header, job->opcode == FUSE_READ ? sizeof(*header) : job->written);
}

static bool walk(const struct job *job, struct workbench *bench, struct ring_chain *chain)
{
	*chain = (struct ring_chain){ .iov = bench->iov, .capacity = RING_MAX_DESCRIPTORS };
	return ring_walk(&job->queue->vhost->ring, job->head, chain) == RING_CHAIN_OK;
}

/* For a request whose buffers we no longer have at hand. */
static void answer(struct job *job, int result, struct workbench *bench)
{
	struct ring_chain chain;

	job->result = result;
	if (walk(job, bench, &chain))
		write_reply(job, &chain, &bench->request);
	complete(job);
}

static void begin(const struct job *job)
{
	job->queue->in_flight++;
	count(&record->in_flight, 1);
}

static bool is_unfinished(const struct job *job)
{
	return job->result == MUST_WAIT || job->result == MUST_HOLD_BACK;
}

static void park(struct job *job, struct workbench *bench)
{
	if (!waiters_have_room(job)) {
		answer(job, -ENOLCK, bench);
		return;
	}
	waiters_add(keep(job));
	job->queue->in_flight--;
	count(&record->in_flight, UINT64_MAX);
}

static void fail_waiter(struct job *waiter, int error, struct workbench *bench)
{
	waiters_remove(waiter);
	begin(waiter);
	answer(waiter, error, bench);
	free(waiter);
}

/* One that is being tried just now is missed. A guest may ask again. */
static void interrupt(uint64_t unique, struct workbench *bench)
{
	for (struct job *waiter = waiters_first(); waiter; waiter = TAILQ_NEXT(waiter, link)) {
		if (waiter->unique == unique && waiter->result == MUST_WAIT &&
		    waiter->queue->vhost) {
			fail_waiter(waiter, -EINTR, bench);
			return;
		}
	}
}

static void settle(struct job *job, struct workbench *bench)
{
	if (is_unfinished(job))
		park(job, bench);
	else
		complete(job);
}

static enum progress hand_in(const struct job *job)
{
	struct job *kept = keep(job);

	pthread_mutex_lock(&handed_lock);
	TAILQ_INSERT_TAIL(&handed, kept, link);
	has_handed = true;
	pthread_mutex_unlock(&handed_lock);
	eventfd_write(wake_fd, 1);
	return LEAD_LOST;
}

enum progress queues_do_other_work(void (*work)(void))
{
	uint64_t ticket = crew_step_out(false);

	work();
	return crew_step_in(ticket) ? SOMETHING : hand_in(&(struct job){ 0 });
}

static bool start_transfer(const struct job *job, const struct request *request)
{
	if (in_uring == URING_DEPTH)
		return false;

	struct job *kept = keep(job);

	kept->transfer = request->transfer;
	kept->batched_task = 0; /* the drive would fall idle while we waited for a whole batch */
	if (!uring_submit(&kept->transfer, request->in.data, request->in.data_count, kept)) {
		free(kept);
		return false;
	}
	in_uring++;
	return true;
}

static enum progress carry_out(struct job *job, const struct ring_chain *chain,
			       struct workbench *bench)
{
	struct request *request = &bench->request;
	bool *slow = &was_slow[job->opcode % OPCODES];
	uint64_t ticket = crew_step_out(*slow);

	job->result = dispatch(request);

	bool leads = crew_step_in(ticket);

	if (job->result == MUST_TRANSFER) {
		if (leads && start_transfer(job, request))
			return SOMETHING;
		ticket = leads ? crew_step_out(true) : ticket;
		job->result = transfer_finish(
			&request->transfer,
			transfer_now(&request->transfer, request->in.data, request->in.data_count));
		leads = leads && crew_step_in(ticket);
	}
	if (!is_unfinished(job))
		write_reply(job, chain, request);
	if (!leads)
		return hand_in(job);
	*slow = *slow && took_long(job);
	settle(job, bench);
	return SOMETHING;
}

/* Only direct I/O can be asynchronous to its task. Our own driver polls, and needs no batches. */
static void describe_transfer(struct job *job, const struct message *message)
{
	job->data_size = message->read.size;
	if (dispatch_driver() == DRIVER_STOCK && (message->read.flags & O_DIRECT) &&
	    job->data_size <= LARGEST_BATCHED)
		job->batched_task = message->header.pid;
}

static enum progress run(struct job *job, struct workbench *bench)
{
	struct message *message = &bench->request.in;
	struct ring *ring = &job->queue->vhost->ring;
	struct ring_chain chain;

	begin(job);
	if (!walk(job, bench, &chain)) {
		job->result = -EIO;
		complete(job);
		return SOMETHING;
	}
	job->result = decode_message(&chain, dispatch_negotiated(), message);
	job->opcode = message->header.opcode;
	job->unique = message->header.unique;
	if (!job->result && (job->opcode == FUSE_READ || job->opcode == FUSE_WRITE))
		describe_transfer(job, message);
	if (guest_memory_is_lost(ring->memory))
		job->result = -EIO;
	if (!job->result && job->opcode != FUSE_INTERRUPT) {
		if (!queues_are_saturated())
			return carry_out(job, &chain, bench);
		job->result = dispatch_without_waiting(&bench->request);
		settle(job, bench);
		return SOMETHING;
	}

	write_reply(job, &chain, &bench->request);
	if (!job->result)
		interrupt(message->interrupt.unique, bench);
	count(&record->errors, job->result == -EINVAL);
	complete(job);
	return SOMETHING;
}

static void report_fault(struct queue *queue)
{
	const struct vhost_queue *vhost = queue->vhost;

	if (!vhost->ring.fault || queue->has_failed)
		return;
	queue->has_failed = true;
	say(LEVEL_WARN, "queue %u is stopped: %s", vhost->index, vhost->ring.fault);
	count(&record->queue_faults, 1);
	if (vhost->error_fd >= 0)
		vhost_signal(&signaller, vhost->error_fd);
}

enum progress queue_serve(struct queue *queue, struct workbench *bench)
{
	struct ring *ring = &queue->vhost->ring;
	uint16_t head;

	/* A driver that offers a head twice could otherwise have any number under way. */
	if (queue->in_flight > ring->mask || !ring_peek(ring, &head, 1)) {
		report_fault(queue);
		return NOTHING;
	}
	if (head > ring->mask) {
		ring_fail(ring, "a descriptor's index is out of range");
		return SOMETHING;
	}
	ring_take(ring, head);
	return run(&(struct job){ .queue = queue, .head = head, .started_ns = clock_ns() }, bench);
}

static bool collect_handed(struct workbench *bench)
{
	struct jobs ended = TAILQ_HEAD_INITIALIZER(ended);

	if (!has_handed)
		return false;
	pthread_mutex_lock(&handed_lock);
	TAILQ_CONCAT(&ended, &handed, link);
	has_handed = false;
	pthread_mutex_unlock(&handed_lock);

	for (struct job *job = TAILQ_FIRST(&ended), *next; job; job = next) {
		next = TAILQ_NEXT(job, link);
		was_slow[job->opcode % OPCODES] = job->opcode != FUSE_SETLKW && took_long(job);
		busy_threads--;
		if (job->queue)
			settle(job, bench);
		free(job);
	}
	return true;
}

static enum progress retry_lock(struct workbench *bench, uint64_t now_ns)
{
	struct job *waiter = waiters_next_to_try();

	if (!waiter || waiter->retry_ns > now_ns)
		return NOTHING;

	struct job job = *waiter;

	waiters_remove(waiter);
	free(waiter);
	/* A try is no reason to stay awake. */
	return run(&job, bench) == LEAD_LOST ? LEAD_LOST : NOTHING;
}

enum progress queues_collect(struct workbench *bench, uint64_t now_ns)
{
	bool found = collect_handed(bench);
	struct job *job;
	int result;

	while (in_uring && (job = uring_reap(&result))) {
		in_uring--;
		answer(job, transfer_finish(&job->transfer, result), bench);
		free(job);
		found = true;
	}
	return queues_are_saturated() ? found : retry_lock(bench, now_ns) ?: found;
}

uint64_t queues_next_retry_ns(void)
{
	const struct job *waiter = queues_are_saturated() ? NULL : waiters_next_to_try();

	return waiter ? waiter->retry_ns : UINT64_MAX;
}

static void end_waiters(const struct queue *queue, struct workbench *answering)
{
	for (struct job *waiter = waiters_first(), *next; waiter; waiter = next) {
		next = TAILQ_NEXT(waiter, link);
		if (waiter->queue != queue)
			continue;
		if (answering) {
			fail_waiter(waiter, -ENOTCONN, answering);
		} else {
			waiters_remove(waiter);
			free(waiter);
		}
	}
}

bool queue_was_reset(const struct queue *queue, const struct vhost_queue *vhost)
{
	return vhost->ring.next_avail != queue->stopped_avail ||
	       vhost->ring.next_used != queue->stopped_used;
}

void queue_start(struct queue *queue, struct vhost_queue *vhost)
{
	if (queue_was_reset(queue, vhost))
		end_waiters(queue, NULL);
	queue->vhost = vhost;
	queue->stopping = queue->has_failed = false;
}

void queue_stop(struct queue *queue)
{
	queue_publish_due(queue, UINT64_MAX);
	queue->stopped_avail = queue->vhost->ring.next_avail;
	queue->stopped_used = queue->vhost->ring.next_used;
	queue->vhost = NULL;
}

/*
 * QEMU never tells a guest that its server has gone. But a driver that finds an impossible entry in
 * the used ring takes the queue for broken, and from then on fails requests by itself.
 */
void queue_abandon(struct queue *queue, struct workbench *bench)
{
	struct ring *ring = &queue->vhost->ring;
	struct ring_chain chain;
	uint16_t head;

	/* All is shown at once, or the guest could answer an error with a request that is missed.
	 */
	is_leaving = true;
	end_waiters(queue, bench);
	for (uint32_t i = 0; i <= ring->mask && ring_peek(ring, &head, 1); i++) {
		struct job job = { .queue = queue, .head = head, .started_ns = clock_ns() };

		ring_take(ring, head);
		if (walk(&job, bench, &chain)) {
			decode_message(&chain, dispatch_negotiated(), &bench->request.in);
			job.opcode = bench->request.in.header.opcode;
			job.unique = bench->request.in.header.unique;
		}
		begin(&job);
		answer(&job, -ENOTCONN, bench);
	}
	ring_complete(ring, UINT16_MAX, 0);
	is_leaving = false;
	publish(queue);
}
