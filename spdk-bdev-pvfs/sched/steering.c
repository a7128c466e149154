/* SPDX-License-Identifier: BSD-3-Clause */
#include "steering.h"

#define MS UINT64_C(1000000)

#define STEER_EVERY_NS (MS / 2)
#define ANNOUNCE_EVERY_NS (4 * MS)

/* How long a VM counts after its last request: over lower priorities, and among its own. */
#define ACTIVE_NS (500 * MS)
#define SHARED_NS (100 * MS)
#define HELD_NS (2 * MS)

void sched_device_init(struct sched_device *device, struct sched_seat *seats, unsigned int count)
{
	*device = (struct sched_device){ .seats = seats, .seat_count = count };
	for (unsigned int priority = 0; priority < SCHED_PRIORITIES; priority++) {
		governor_init(&device->shares[priority]);
		if (priority < SCHED_PRIORITIES - 1)
			governor_init(&device->guards[priority]);
	}
}

void steering_announce(struct sched_queue *queue, uint64_t now_ns)
{
	struct sched_class *class = &queue->lane->device->classes[queue->policy.priority];
	uint64_t was_until_ns = atomic_exchange(&class->active_until_ns, now_ns + ACTIVE_NS);
	bool other = atomic_exchange(&class->last_flow, queue->flow) != queue->flow &&
		     was_until_ns + SHARED_NS > now_ns + ACTIVE_NS;

	if (other)
		STORE(class->shared_until_ns, now_ns + SHARED_NS);
	queue->announce_ns = now_ns + ANNOUNCE_EVERY_NS;
	if (was_until_ns <= now_ns || (other && !LOAD(class->shared)))
		queue->lane->steer_ns = now_ns;
}

static uint32_t narrow(uint64_t value)
{
	return value < UINT32_MAX ? (uint32_t)value : UINT32_MAX;
}

void steering_sample(struct sched_queue *queue, enum pvfs_op op, uint64_t length, uint64_t now_ns,
		     struct sched_ticket *ticket)
{
	struct sched_lane *lane = queue->lane;
	const struct sched_class *classes = lane->device->classes;
	uint64_t load_below = 0;

	/* Chosen as they start, since the first to end would be the quick ones. */
	if (lane->classes[ticket->priority].samples_wanted == 0)
		return;
	lane->classes[ticket->priority].samples_wanted--;

	ticket->quiet_below = true;
	for (unsigned int lower = ticket->priority + 1U; lower < SCHED_PRIORITIES; lower++) {
		uint64_t load = LOAD(classes[lower].load);

		ticket->quiet_below &= !load || LOAD(classes[lower].quiet);
		load_below = load > load_below ? load : load_below;
	}
	ticket->sampled = true;
	ticket->kind = sched_kind(op, length);
	ticket->target_us = op <= PVFS_OP_WRITE ? queue->policy.latency_us : 0;
	ticket->own_load = narrow(LOAD(classes[ticket->priority].load));
	ticket->load_below = narrow(load_below);
	ticket->started_ns = now_ns;
}

void sched_done(struct sched_queue *queue, const struct sched_ticket *ticket, uint64_t now_ns)
{
	struct sched_lane *lane = queue->lane;
	struct pauses *pauses = &lane->device->pauses;

	queue->in_device--;
	lane->classes[ticket->priority].load -= ticket->load;
	steering_tell_load(lane, ticket->priority);
	if (__builtin_expect(LOAD(lane->device->classes[ticket->priority].watched), 0))
		pauses_note_end(pauses, now_ns);

	if (__builtin_expect(ticket->sampled, 0) && lane->sample_count < SCHED_LANE_SAMPLES) {
		uint64_t latency_ns = now_ns > ticket->started_ns ? now_ns - ticket->started_ns : 0;

		lane->samples[lane->sample_count++] =
			(struct sched_sample){ *ticket, narrow(latency_ns),
					       narrow(pauses_since(pauses, ticket->started_ns)) };
	}
}

static void hand_in_samples(struct sched_lane *lane)
{
	struct sched_device *device = lane->device;

	for (unsigned int i = 0; i < lane->sample_count; i++) {
		const struct sched_ticket *ticket = &lane->samples[i].ticket;

		if (ticket->priority < SCHED_PRIORITIES - 1 && ticket->load_below)
			governor_guard(&device->guards[ticket->priority], ticket,
				       lane->samples[i].latency_ns, lane->samples[i].paused_ns);
		if (LOAD(device->classes[ticket->priority].shared) && ticket->load)
			governor_share(&device->shares[ticket->priority], ticket,
				       lane->samples[i].latency_ns);
	}
	lane->sample_count = 0;
}

static uint64_t tighter(uint64_t bound, uint64_t other)
{
	return bound && bound < other ? bound : other;
}

static void set_bounds(struct sched_device *device, uint64_t now_ns)
{
	unsigned int active = 0;
	uint64_t from_above = 0;

	for (unsigned int priority = 0; priority < SCHED_PRIORITIES; priority++)
		active |= (unsigned int)(now_ns < LOAD(device->classes[priority].active_until_ns))
			  << priority;

	for (unsigned int priority = 0; priority < SCHED_PRIORITIES; priority++) {
		struct sched_class *class = &device->classes[priority];
		bool shared = now_ns < LOAD(class->shared_until_ns);
		bool guards = (active >> priority & 1) && active >> (priority + 1);
		uint64_t bound = from_above;

		if (shared)
			bound = tighter(bound, governor_bound(&device->shares[priority], now_ns));
		if (!bound)
			UPDATE(class->quiet, false);
		UPDATE(class->bound, bound);
		UPDATE(class->guarded, from_above != 0);
		UPDATE(class->shared, shared);
		UPDATE(class->watched, bound || guards);

		if (guards)
			from_above = tighter(from_above,
					     governor_bound(&device->guards[priority], now_ns));
		/* While a priority waits, those below it have no claim to more. */
		if (guards && now_ns < LOAD(class->held_until_ns))
			from_above = tighter(from_above, BOUND_FLOOR);
	}
}

void steer(struct sched_lane *lane, uint64_t now_ns)
{
	struct sched_device *device = lane->device;

	if (LOAD(device->steering) ||
	    atomic_exchange_explicit(&device->steering, true, memory_order_acquire))
		return;
	for (unsigned int priority = 0; priority < SCHED_PRIORITIES; priority++) {
		if (lane->classes[priority].refused)
			STORE(device->classes[priority].held_until_ns, now_ns + HELD_NS);
		lane->classes[priority].refused = false;
		lane->classes[priority].samples_wanted = SCHED_LANE_SAMPLES / 2;
	}
	hand_in_samples(lane);
	set_bounds(device, now_ns);
	atomic_store_explicit(&device->steering, false, memory_order_release);

	for (unsigned int priority = 0; priority < SCHED_PRIORITIES; priority++)
		steering_tell_load(lane, priority);
	lane->steer_ns = now_ns + STEER_EVERY_NS;
}
