/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Start-time fair queueing over several threads. A VM's next piece gets a tag, and moves the VM's
 * later tags on by its cost over the VM's weight. While the bound has room, the earliest tag goes.
 */
#include "steering.h"

/* A tag's units in one of cost, at a weight of 1. */
#define TAG_SCALE 256

/* The share that a VM may leave unused and take later. Past half of it, the VM is behind. */
#define CREDIT MIB(2)
/* How far a VM may go ahead of one on another lane, so that lanes need not take strict turns. */
#define LEAD KIB(128)
/* No tag is ever this far ahead, unless the clock has come round since it was made. */
#define MAX_AHEAD (UINT64_C(1) << 56)

/* If nothing has gone for this long, a request is stuck or a lane is, and one more goes. */
#define STALL_NS 100000000

static uint64_t span(const struct sched_queue *queue, uint64_t cost)
{
	return cost * TAG_SCALE / queue->policy.weight;
}

static struct sched_queue *queue_of(struct heap_node *node)
{
	return (struct sched_queue *)((char *)node - offsetof(struct sched_queue, node));
}

static struct sched_class *class_of(const struct sched_queue *queue)
{
	return &queue->lane->device->classes[queue->policy.priority];
}

bool sched_lane_open(struct sched_lane *lane, struct sched_device *device)
{
	for (unsigned int i = 0; i < device->seat_count; i++) {
		if (atomic_exchange(&device->seats[i].taken, true))
			continue;
		*lane = (struct sched_lane){ .device = device, .seat = &device->seats[i] };

		unsigned int used = device->seats_used;

		while (used <= i &&
		       !atomic_compare_exchange_weak(&device->seats_used, &used, i + 1))
			continue;
		return true;
	}
	return false;
}

void sched_lane_close(struct sched_lane *lane)
{
	lane->seat->taken = false;
}

static void read_policy(struct sched_queue *queue)
{
	queue->generation = sched_policy_generation;
	queue->policy = sched_vm_policy(queue->flow->vm);
	queue->announce_ns = 0;
}

void sched_queue_init(struct sched_queue *queue, struct sched_lane *lane, struct sched_flow *flow)
{
	*queue = (struct sched_queue){ .lane = lane, .flow = flow, .end = &queue->first };
	read_policy(queue);
}

static inline void keep_up(struct sched_queue *queue, uint64_t now_ns)
{
	if (__builtin_expect(now_ns >= queue->announce_ns, 0))
		steering_announce(queue, now_ns);
	if (__builtin_expect(now_ns >= queue->lane->steer_ns, 0))
		steer(queue->lane, now_ns);
}

bool sched_pass(struct sched_queue *queue, enum pvfs_op op, uint64_t length, uint64_t now_ns,
		struct sched_ticket *ticket)
{
	if (queue->first)
		return false;
	if (__builtin_expect(queue->generation != LOAD(sched_policy_generation), 0))
		read_policy(queue);
	keep_up(queue, now_ns);

	const struct sched_class *class = class_of(queue);

	if (LOAD(class->bound) || queue->policy.max_iops || queue->policy.max_mbps)
		return false;

	ticket->load = sched_load(op, length);
	ticket->priority = (uint8_t)queue->policy.priority;
	ticket->sampled = false;
	queue->in_device++;
	queue->lane->classes[ticket->priority].load += ticket->load;
	if (__builtin_expect(LOAD(class->watched), 0)) {
		ticket->behind = ticket->quiet = false;
		steering_tell_load(queue->lane, ticket->priority);
		steering_sample(queue, op, length, now_ns, ticket);
	}
	return true;
}

/* What a higher priority's request may find in its way is kept short. */
static uint64_t next_piece(const struct sched_class *class, const struct sched_request *request)
{
	uint64_t bound = LOAD(class->bound), size = MIB(1);

	if (request->op == PVFS_OP_DISCARD)
		size = MIB(16);
	else if ((request->op <= PVFS_OP_WRITE || request->op == PVFS_OP_READ_BACK) &&
		 LOAD(class->guarded))
		size = bound > KIB(64) ? KIB(128) : bound > KIB(32) ? KIB(64) : KIB(32);
	size = size > request->unit ? size : request->unit;

	if (!bound || !request->unit || request->length <= size)
		return request->length;
	return size - (request->offset & (size - 1));
}

static void take_tag(struct sched_queue *queue)
{
	_Atomic uint64_t *next_tag = &queue->flow->next_tag[queue->policy.priority];
	uint64_t clock = LOAD(class_of(queue)->clock), earliest = clock - span(queue, CREDIT);
	uint64_t found = LOAD(*next_tag);

	queue->piece = next_piece(class_of(queue), queue->first);

	/* The cutting is ours, so a request pays its fixed part only once. */
	uint32_t paid = queue->first->is_cut ? sched_cost(queue->first->op, 0) : 0;
	uint64_t length = span(queue, sched_cost(queue->first->op, queue->piece) - paid);

	do
		queue->tag = found - earliest < MAX_AHEAD ? found : earliest;
	while (!atomic_compare_exchange_weak(next_tag, &found, queue->tag + length));
	queue->behind = before(queue->tag, clock - span(queue, CREDIT / 2));
}

static void show_first_tag(const struct sched_lane *lane, unsigned int priority)
{
	const struct heap_node *first = lane->classes[priority].ready;

	UPDATE(lane->seat->first_tag[priority], first ? first->key | 1 : 0);
}

static void make_ready(struct sched_queue *queue)
{
	struct sched_lane *lane = queue->lane;

	queue->is_capped = false;
	queue->node.key = queue->tag;
	if (queue->hurried) {
		queue->node.key = LOAD(class_of(queue)->clock) - CREDIT * TAG_SCALE;
		STORE(queue->flow->owed_tag, queue->tag | 1);
	}
	heap_push(&lane->classes[queue->policy.priority].ready, &queue->node);
}

/* A queue has a new first request. */
static void line_up(struct sched_queue *queue, uint64_t now_ns)
{
	uint64_t start_ns = caps_charge(queue->flow->vm, queue->first, now_ns);

	if (start_ns > now_ns && !queue->hurried) {
		queue->is_capped = queue->first->was_capped = true;
		queue->node.key = start_ns;
		heap_push(&queue->lane->capped, &queue->node);
		return;
	}
	if (start_ns > now_ns)
		STORE(queue->flow->vm->owes_until_ns, start_ns);
	take_tag(queue);
	make_ready(queue);
}

void sched_hold(struct sched_queue *queue, struct sched_request *request, uint64_t now_ns)
{
	request->next = NULL;
	request->is_cut = request->was_capped = false;
	*queue->end = request;
	queue->end = &request->next;
	if (queue->count++ == 0) {
		queue->lane->held++;
		line_up(queue, now_ns);
	}
}

/* A VM whose policy is the same keeps its place. */
static void sort_in(struct sched_queue *queue, uint64_t now_ns)
{
	struct sched_policy old = queue->policy, *new = &queue->policy;

	read_policy(queue);
	if (queue->is_capped && (old.max_iops != new->max_iops || old.max_mbps != new->max_mbps)) {
		line_up(queue, now_ns);
	} else if (queue->is_capped && !queue->hurried) {
		heap_push(&queue->lane->capped, &queue->node);
	} else {
		if (queue->is_capped)
			STORE(queue->flow->vm->owes_until_ns, queue->node.key);
		if (old.weight != new->weight)
			STORE(queue->flow->next_tag[new->priority], LOAD(class_of(queue)->clock));
		if (queue->is_capped || old.priority != new->priority || old.weight != new->weight)
			take_tag(queue);
		make_ready(queue);
	}
}

static void sort_again(struct sched_lane *lane, uint64_t now_ns)
{
	struct heap_node *heaps[SCHED_PRIORITIES + 1] = { [SCHED_PRIORITIES] = lane->capped };

	lane->generation = sched_policy_generation;
	lane->capped = NULL;
	for (unsigned int priority = 0; priority < SCHED_PRIORITIES; priority++) {
		heaps[priority] = lane->classes[priority].ready;
		lane->classes[priority].ready = NULL;
	}
	for (unsigned int i = 0; i <= SCHED_PRIORITIES; i++) {
		while (heaps[i])
			sort_in(queue_of(heap_pop(&heaps[i])), now_ns);
	}
}

void sched_surcharge(struct sched_queue *queue, uint32_t requests, uint32_t bytes, uint64_t now_ns)
{
	uint64_t cost = (uint64_t)requests * sched_cost(PVFS_OP_READ, 0) + 2 * (uint64_t)bytes;

	caps_charge_bytes(queue->flow->vm, bytes, now_ns);
	/* Without a bound, its requests themselves are free. */
	if (LOAD(class_of(queue)->bound))
		queue->flow->next_tag[queue->policy.priority] += span(queue, cost);
}

void sched_hurry(struct sched_queue *queue, uint64_t now_ns)
{
	bool sorted = queue->hurried || !queue->count;

	queue->hurried = queue->count;
	if (!sorted)
		sort_again(queue->lane, now_ns);
}

bool sched_owes(const struct sched_queue *queue, uint64_t now_ns)
{
	const struct sched_class *class = class_of(queue);
	uint64_t owed = LOAD(queue->flow->owed_tag);

	if (now_ns < LOAD(queue->flow->vm->owes_until_ns))
		return true;
	return owed && now_ns < LOAD(class->held_until_ns) && owed - LOAD(class->clock) < MAX_AHEAD;
}

/* Tags mostly grow, so the other lanes are read only when we have passed what we last saw. */
static bool has_turn(struct sched_lane *lane, unsigned int priority, uint64_t tag)
{
	const struct sched_device *device = lane->device;
	struct sched_lane_class *ours = &lane->classes[priority];
	uint64_t earliest = tag;

	if (ours->horizon - tag < CREDIT * TAG_SCALE)
		return true;
	for (unsigned int i = 0, any = 0; i < LOAD(device->seats_used); i++) {
		uint64_t theirs = &device->seats[i] == lane->seat ?
					  0 :
					  LOAD(device->seats[i].first_tag[priority]);

		if (theirs && (!any++ || before(theirs, earliest)))
			earliest = theirs;
	}
	ours->horizon = earliest;
	return !before(earliest, tag);
}

/* Takes room in the bound for the queue's piece, if it is its turn. */
static bool admit(struct sched_queue *queue, uint64_t now_ns, struct sched_ticket *ticket)
{
	struct sched_lane_class *ours = &queue->lane->classes[ticket->priority];
	struct sched_class *class = class_of(queue);
	uint64_t bound = LOAD(class->bound);

	/* Some drives stall for each discard, so the floor has room for only one. */
	if (bound && bound <= BOUND_FLOOR && queue->first->op == PVFS_OP_DISCARD)
		ticket->load = BOUND_FLOOR;
	if (bound && queue->behind && !queue->in_device && !LOAD(class->guarded)) {
		/* A VM that asks for little does not wait for its equals' requests to end. */
		ticket->quiet = LOAD(class->quiet) || LOAD(class->load) < BOUND_FLOOR;
	} else if (bound) {
		steering_tell_load(queue->lane, ticket->priority);

		bool stalled =
			queue->lane->ignores_bounds || now_ns > LOAD(class->admitted_ns) + STALL_NS;
		uint64_t load = LOAD(class->load);

		do {
			if (!stalled &&
			    (load >= bound || !has_turn(queue->lane, ticket->priority,
							queue->node.key - span(queue, LEAD))))
				return false;
		} while (!atomic_compare_exchange_weak(&class->load, &load, load + ticket->load));
		ours->told += ticket->load;
		ticket->quiet = load < BOUND_FLOOR;
		STORE(class->quiet, ticket->quiet);
		STORE(class->admitted_ns, now_ns);
		pauses_note_start(&queue->lane->device->pauses, queue->first->op, now_ns);
	}
	queue->in_device++;
	ours->load += ticket->load;
	steering_tell_load(queue->lane, ticket->priority);
	if (!queue->hurried && before(LOAD(class->clock), queue->tag))
		STORE(class->clock, queue->tag);
	return true;
}

/* Moves the queue on, past the piece that was admitted. */
static struct sched_request *advance(struct sched_queue *queue, uint64_t now_ns)
{
	struct sched_request *request = queue->first;

	request->offset += queue->piece;
	request->length -= queue->piece;
	if (request->length) {
		take_tag(queue);
		make_ready(queue);
		return request;
	}

	queue->first = request->next;
	queue->hurried -= queue->hurried > 0;
	if (--queue->count) {
		line_up(queue, now_ns);
	} else {
		queue->end = &queue->first;
		queue->lane->held--;
	}
	return request;
}

static struct sched_request *next_of(struct sched_lane *lane, unsigned int priority, bool may_cut,
				     uint64_t now_ns, uint64_t *length, struct sched_ticket *ticket)
{
	struct sched_lane_class *ours = &lane->classes[priority];
	struct sched_queue *queue = queue_of(ours->ready);
	enum pvfs_op op = queue->first->op;

	keep_up(queue, now_ns);
	if (!may_cut && (queue->first->is_cut || queue->piece < queue->first->length))
		return NULL;
	*length = queue->piece;
	*ticket = (struct sched_ticket){ .load = sched_load(op, *length),
					 .priority = (uint8_t)priority,
					 .behind = queue->behind };
	if (!admit(queue, now_ns, ticket)) {
		ours->refused = true;
		return NULL;
	}
	if (LOAD(class_of(queue)->watched))
		steering_sample(queue, op, *length, now_ns, ticket);
	queue->first->is_cut |= *length < queue->first->length;
	heap_pop(&ours->ready);
	return advance(queue, now_ns);
}

struct sched_request *sched_next(struct sched_lane *lane, bool may_cut, uint64_t now_ns,
				 uint64_t *length, struct sched_ticket *ticket)
{
	struct sched_request *request = NULL;

	if (lane->generation != LOAD(sched_policy_generation))
		sort_again(lane, now_ns);
	while (lane->capped && lane->capped->key <= now_ns) {
		struct sched_queue *queue = queue_of(heap_pop(&lane->capped));

		take_tag(queue);
		make_ready(queue);
	}
	for (unsigned int priority = 0; priority < SCHED_PRIORITIES; priority++) {
		if (!request && lane->classes[priority].ready)
			request = next_of(lane, priority, may_cut, now_ns, length, ticket);
		show_first_tag(lane, priority);
	}
	return request;
}
