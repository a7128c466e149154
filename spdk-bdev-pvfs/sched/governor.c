/* SPDX-License-Identifier: BSD-3-Clause */
#include "governor.h"

#define MS UINT64_C(1000000)

#define BOUND_MOST MIB(1024)

#define SAMPLES_TO_KNOW 6
#define SAMPLES_REMEMBERED 128

#define PROBE_SAMPLES 16
#define PROBE_MAX_NS (20 * MS)
#define PROBE_REST_NS (200 * MS)
#define PROBE_REST_FACTOR 64

/* A late request is paid for by this many on time, which keeps the late ones under 1%. */
#define LATE_DEBT 128
#define MAX_DEBT 4096
#define MAX_STREAK 4096

/* A VM with this much in the device makes its own queue, and gets half the slack. */
#define DEEP_LOAD MIB(1)

/* Below this, a wait is the reactor's own round, and no sign of a queue. */
#define SHARE_SLACK_NS 25000
#define SPARE_AFTER_NS (10 * MS)

static uint64_t least(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static uint64_t most(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

void governor_init(struct governor *governor)
{
	*governor = (struct governor){ .bound = BOUND_FLOOR, .streak = MAX_STREAK };
}

uint64_t governor_bound(struct governor *governor, uint64_t now_ns)
{
	bool probing = governor->probing;

	if (probing && (!governor->probe_samples || now_ns > governor->probe_ns + PROBE_MAX_NS)) {
		uint64_t took_ns = now_ns > governor->probe_ns ?
					   least(now_ns - governor->probe_ns, PROBE_MAX_NS) :
					   0;

		governor->probing = false;
		governor->probe_ns = now_ns + most(PROBE_REST_FACTOR * took_ns, PROBE_REST_NS);
	} else if (!probing && now_ns >= governor->probe_ns && governor->bound > BOUND_FLOOR) {
		governor->probing = true;
		governor->probe_samples = PROBE_SAMPLES;
		governor->probe_ns = now_ns;
	}
	return governor->probing ? least(governor->bound, BOUND_FLOOR) : governor->bound;
}

static void learn(struct governor *governor, struct baseline *baseline, uint32_t latency_ns)
{
	/* One stall must not become the standard. */
	int64_t seen_ns =
		(int64_t)(baseline->count ?
				  least(latency_ns, 3 * (uint64_t)baseline->mean_ns + 1000) :
				  latency_ns);
	int64_t error_ns = seen_ns - baseline->mean_ns;
	int64_t count = baseline->count = (uint32_t)least(baseline->count + 1, SAMPLES_REMEMBERED);

	baseline->mean_ns += error_ns / count;
	if (count > 1)
		baseline->deviation_ns +=
			((error_ns < 0 ? -error_ns : error_ns) - baseline->deviation_ns) / count;
	governor->probe_samples -= governor->probe_samples > 0;
}

/*
 * Both move the bound only near to the load that the request met. So the many samples of one round
 * trip do not add up to a leap, and a bound that is not used does not grow.
 */
static void raise_bound(struct governor *governor, uint64_t step, uint64_t load)
{
	governor->bound = most(governor->bound,
			       least(governor->bound + step, least(load + load / 4, BOUND_MOST)));
}

static void lower_bound(struct governor *governor, uint64_t step, uint64_t load, uint64_t floor)
{
	governor->bound =
		least(governor->bound, most(governor->bound - step, most(load / 2, floor)));
}

static void pay_for_lateness(struct governor *governor, uint64_t load, uint64_t floor)
{
	int32_t debt = LATE_DEBT - (governor->streak < 0 ? governor->streak : 0);

	lower_bound(governor, governor->bound / 16, load, floor);
	governor->streak = -(int32_t)least((uint64_t)debt, MAX_DEBT);
}

static uint64_t with_slack(uint64_t latency_ns, uint64_t own_load)
{
	return latency_ns + latency_ns * DEEP_LOAD / (DEEP_LOAD + own_load);
}

/*
 * Under 1% of requests may be late: past the target, or past twice about the 99th percentile
 * at the floor. Without a target, under a third may be slow, past twice the mean: more show a
 * standing queue, from which the bounded work gains nothing.
 */
void governor_guard(struct governor *governor, const struct sched_ticket *ticket,
		    uint32_t latency_ns, uint32_t paused_ns)
{
	struct baseline *baseline = &governor->baselines[ticket->kind];
	uint64_t late_ns = with_slack(baseline->mean_ns + 3 * (uint64_t)baseline->deviation_ns,
				      ticket->own_load);
	uint64_t slow_ns = with_slack(baseline->mean_ns, ticket->own_load);
	bool known = ticket->target_us || baseline->count >= SAMPLES_TO_KNOW;

	if (ticket->target_us)
		late_ns = slow_ns = ticket->target_us * UINT64_C(1000);
	/* No bound would have kept it from that. */
	if (known && paused_ns && latency_ns > slow_ns && latency_ns <= late_ns + paused_ns)
		return;
	if (ticket->quiet_below)
		learn(governor, baseline, latency_ns);
	/* At the floor, the bound is to blame only if the operator has said so. */
	if (!known || (latency_ns > slow_ns && ticket->quiet_below && !ticket->target_us))
		return;

	if (latency_ns > late_ns) {
		pay_for_lateness(governor, ticket->load_below,
				 ticket->target_us ? BOUND_LEAST : BOUND_FLOOR);
	} else if (latency_ns > slow_ns) {
		lower_bound(governor, governor->bound / 256, ticket->load_below, BOUND_FLOOR);
		if (governor->streak > 0)
			governor->streak -= 2 + governor->streak / 16;
	} else {
		governor->streak += governor->streak < MAX_STREAK;

		/* The longer all has gone well, the likelier that there is much more room. */
		uint64_t streak = governor->streak > 0 ? (uint64_t)governor->streak : 0;
		uint64_t rate = streak ? least(128 + (streak * streak >> 8), 8192) : 0;

		raise_bound(governor, governor->bound * rate >> 16, ticket->load_below);
	}
}

/*
 * Holding requests back is for the sake of the VMs that are behind their share, so theirs decide:
 * half may take twice as long as at the floor. While none is behind, the queue may grow longer.
 */
void governor_share(struct governor *governor, const struct sched_ticket *ticket,
		    uint32_t latency_ns)
{
	struct baseline *baseline = &governor->baselines[ticket->kind];
	uint64_t goal_ns = (ticket->behind ? 2 : 8) * (uint64_t)baseline->mean_ns + SHARE_SLACK_NS;
	bool known = baseline->count >= SAMPLES_TO_KNOW;

	if (ticket->quiet)
		learn(governor, baseline, latency_ns);
	if (ticket->behind)
		governor->spare_from_ns = ticket->started_ns + latency_ns + SPARE_AFTER_NS;

	if (ticket->target_us && latency_ns > ticket->target_us * UINT64_C(1000)) {
		pay_for_lateness(governor, ticket->own_load, BOUND_FLOOR);
	} else if (known && latency_ns > goal_ns) {
		lower_bound(governor, governor->bound / 64, ticket->own_load, BOUND_FLOOR);
	} else if (governor->streak < 0) {
		governor->streak +=
			ticket->target_us || ticket->started_ns >= governor->spare_from_ns;
	} else if (known && (ticket->behind || ticket->started_ns >= governor->spare_from_ns)) {
		raise_bound(governor, governor->bound / 64, ticket->own_load);
	}
}
