/* SPDX-License-Identifier: BSD-3-Clause */
#include "queue.h"

#include <errno.h>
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

/* An operation that took so long is expected to do so the next time too. */
#define SLOW_NS 300000
#define FIRST_RETRY_NS 500000
#define LAST_RETRY_NS 20000000
#define OPCODES 64

/* A request that has been taken from its ring. */
struct job {
	struct queue *queue;
	uint16_t head;
	uint32_t opcode;
	uint64_t unique, started_ns;
	int result;
	uint32_t written; /* of the reply, once that is in the guest's memory */

	struct transfer transfer;
	uint64_t retry_ns;
	TAILQ_ENTRY(job) link;
};

TAILQ_HEAD(jobs, job);

static struct vhost_signaller signaller;
static int wake_fd;
static unsigned int in_uring;
static unsigned int busy_threads; /* the leader, and former ones whose request is not collected */
static bool was_slow[OPCODES], is_leaving;

/* A waiter has no thread, and no pointer into the guest: it is read from its ring for each try. */
static struct jobs waiters = TAILQ_HEAD_INITIALIZER(waiters); /* the soonest first */
static unsigned int all_waiters;			      /* but for those that are held back */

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

static void publish(const struct queue *queue)
{
	struct vhost_queue *vhost = queue->vhost;

	if (ring_publish(&vhost->ring) && vhost->call_fd >= 0)
		count(&record->interrupts, vhost_signal(&signaller, vhost->call_fd));
}

static void complete(const struct job *job)
{
	struct queue *queue = job->queue;

	if (job->opcode == FUSE_SETLKW)
		deadlocks_end_wait(job->unique);
	ring_complete(&queue->vhost->ring, job->head, job->written);
	if (!is_leaving)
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

static void count_parked(const struct job *job, int change)
{
	if (job->result == MUST_HOLD_BACK) {
		job->queue->held_back += change;
	} else {
		job->queue->waiters += change;
		all_waiters += change;
	}
	count(&record->waiting_locks, (uint64_t)change);
}

static void unpark(struct job *job)
{
	TAILQ_REMOVE(&waiters, job, link);
	count_parked(job, -1);
}

/*
 * Half of a ring stays free for the requests that will release a lock. One that is held back needs
 * none of those, and only a driver that offers a head twice can have more than its ring holds.
 */
static bool has_room_to_park(const struct job *job)
{
	const struct queue *queue = job->queue;

	if (job->result == MUST_HOLD_BACK)
		return queue->held_back <= queue->vhost->ring.mask;
	return queue->waiters <= queue->vhost->ring.mask / 2U && all_waiters < SHARE_MAX_WAITERS;
}

static void park(struct job *job, struct workbench *bench)
{
	struct queue *queue = job->queue;
	uint64_t now = clock_ns();
	struct job *earlier;

	if (!has_room_to_park(job)) {
		answer(job, -ENOLCK, bench);
		return;
	}
	job = keep(job);
	job->retry_ns = now + MIN(MAX((now - job->started_ns) / 4, FIRST_RETRY_NS), LAST_RETRY_NS);
	TAILQ_FOREACH_REVERSE(earlier, &waiters, jobs, link)
	{
		if (earlier->retry_ns <= job->retry_ns)
			break;
	}
	if (earlier)
		TAILQ_INSERT_AFTER(&waiters, earlier, job, link);
	else
		TAILQ_INSERT_HEAD(&waiters, job, link);
	queue->in_flight--;
	count(&record->in_flight, UINT64_MAX);
	count_parked(job, 1);
}

static void fail_waiter(struct job *waiter, int error, struct workbench *bench)
{
	unpark(waiter);
	begin(waiter);
	answer(waiter, error, bench);
	free(waiter);
}

/* One that is being tried just now is missed. A guest may ask again. */
static void interrupt(uint64_t unique, struct workbench *bench)
{
	struct job *waiter;

	TAILQ_FOREACH(waiter, &waiters, link) {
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

static bool start_transfer(const struct job *job, const struct request *request)
{
	if (in_uring == URING_DEPTH)
		return false;

	struct job *kept = keep(job);

	kept->transfer = request->transfer;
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
	*slow = *slow && clock_ns() - job->started_ns > SLOW_NS;
	settle(job, bench);
	return SOMETHING;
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
		was_slow[job->opcode % OPCODES] =
			job->opcode != FUSE_SETLKW && clock_ns() - job->started_ns > SLOW_NS;
		busy_threads--;
		settle(job, bench);
		free(job);
	}
	return true;
}

static enum progress retry_lock(struct workbench *bench, uint64_t now_ns)
{
	struct job *waiter;

	TAILQ_FOREACH(waiter, &waiters, link) {
		if (waiter->retry_ns > now_ns)
			break;
		if (!waiter->queue->vhost || waiter->queue->stopping)
			continue;

		struct job job = *waiter;

		unpark(waiter);
		free(waiter);
		/* A try is no reason to stay awake. */
		return run(&job, bench) == LEAD_LOST ? LEAD_LOST : NOTHING;
	}
	return NOTHING;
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
	const struct job *waiter;

	if (queues_are_saturated())
		return UINT64_MAX;
	TAILQ_FOREACH(waiter, &waiters, link) {
		if (waiter->queue->vhost && !waiter->queue->stopping)
			return waiter->retry_ns;
	}
	return UINT64_MAX;
}

static void end_waiters(const struct queue *queue, struct workbench *answering)
{
	for (struct job *waiter = TAILQ_FIRST(&waiters), *next; waiter; waiter = next) {
		next = TAILQ_NEXT(waiter, link);
		if (waiter->queue != queue)
			continue;
		if (answering) {
			fail_waiter(waiter, -ENOTCONN, answering);
		} else {
			unpark(waiter);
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
