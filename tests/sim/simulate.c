/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * simulate MODEL fair|fcfs LANES SEED WARM_UP_MS MEASURE_MS: the real scheduler before a model of
 * a drive. Each line of input is a VM's load, and gets a line of results:
 *
 *   VM PRIORITY WEIGHT MAX_IOPS MAX_MBPS LATENCY_US OP BYTES DEPTH QUEUES THINK_US STOP_MS
 *   requests per second, median µs, 99th percentile µs, ms from its stop until it had drained
 *
 * Each of its queues is on the next lane, and keeps DEPTH requests out.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "drive.h"
#include "scheduler.h"

#define MAX_VMS 1024
#define MAX_LOADS 2048
#define MAX_LANES 16
#define ROUND_NS (5 * US)

struct load {
	enum pvfs_op op;
	uint64_t bytes, think_ns, stop_ns, drained_ns;
	uint32_t *latencies_us;
	size_t count, capacity;
};

/* One of a load's requests, again and again. */
struct slot {
	struct event event;
	struct sched_request request;
	struct load *load;
	struct sched_queue *queue;
	uint64_t started_ns, left;
	struct slot *next;
};

struct piece {
	struct command command;
	struct sched_ticket ticket;
	struct slot *slot;
};

static struct sched_device device;
static struct sched_seat seats[MAX_LANES];
static struct sched_lane lanes[MAX_LANES];
static struct sched_vm vms[MAX_VMS];
static struct sched_flow flows[MAX_VMS];
static struct sched_queue queues[MAX_VMS][MAX_LANES];
static struct load loads[MAX_LOADS];
static struct slot *slots;
static unsigned int lane_count, load_count;
static uint64_t measure_from_ns;
static bool fair;

static void *allocate(void *old, size_t size)
{
	return realloc(old, size) ?: (abort(), NULL);
}

static void piece_done(struct command *command);

static void send_piece(struct slot *slot, uint64_t length, const struct sched_ticket *ticket)
{
	struct piece *piece = allocate(NULL, sizeof(*piece));

	*piece = (struct piece){ { .op = slot->load->op, .length = length, .done = piece_done },
				 *ticket,
				 slot };
	drive_submit(&piece->command);
}

static void pump(struct sched_lane *lane)
{
	struct sched_request *request;
	struct sched_ticket ticket;
	uint64_t length;

	while (lane->held && (request = sched_next(lane, true, now_ns, &length, &ticket)))
		send_piece((struct slot *)((char *)request - offsetof(struct slot, request)),
			   length, &ticket);
}

static void submit(struct event *event)
{
	struct slot *slot = (struct slot *)event;
	const struct load *load = slot->load;
	struct sched_ticket ticket = { 0 };

	if (now_ns >= load->stop_ns)
		return;
	slot->started_ns = now_ns;
	slot->left = load->bytes;
	if (!fair || sched_pass(slot->queue, load->op, load->bytes, now_ns, &ticket)) {
		send_piece(slot, load->bytes, &ticket);
		return;
	}
	slot->request = (struct sched_request){ .op = load->op,
						.offset = random_below(1024) * load->bytes,
						.length = load->bytes,
						.unit = 4096 };
	sched_hold(slot->queue, &slot->request, now_ns);
	pump(slot->queue->lane);
}

static void record(struct load *load, uint64_t latency_ns)
{
	load->drained_ns = now_ns;
	if (now_ns < measure_from_ns)
		return;
	if (load->count == load->capacity) {
		load->capacity = 2 * load->capacity + 64;
		load->latencies_us =
			allocate(load->latencies_us, load->capacity * sizeof(uint32_t));
	}
	load->latencies_us[load->count++] = (uint32_t)(latency_ns / US);
}

/* The lane that made room has the first chance at it, as on a real reactor. */
static void piece_done(struct command *command)
{
	struct piece *piece = (struct piece *)command;
	struct slot *slot = piece->slot;

	if (fair)
		sched_done(slot->queue, &piece->ticket, now_ns);
	slot->left -= command->length;
	free(piece);
	if (slot->left == 0) {
		record(slot->load, now_ns - slot->started_ns);
		event_at(&slot->event, now_ns + random_spread(slot->load->think_ns + 2 * US, 0.5),
			 submit);
	}
	pump(slot->queue->lane);
}

static void poll_lanes(struct event *event)
{
	uint64_t first = random_below(lane_count);

	for (unsigned int i = 0; i < lane_count; i++)
		pump(&lanes[(first + i) % lane_count]);
	event_at(event, now_ns + ROUND_NS, poll_lanes);
}

static void hurry_those_that_stop(struct event *event)
{
	for (const struct slot *slot = slots; slot; slot = slot->next) {
		if (slot->load->stop_ns == now_ns)
			sched_hurry(slot->queue, now_ns);
	}
	free(event);
}

static void add_queue(struct load *load, unsigned long vm, unsigned long depth)
{
	static unsigned int turn;
	unsigned int lane = turn++ % lane_count;
	struct sched_queue *queue = &queues[vm][lane];

	if (!queue->lane)
		sched_queue_init(queue, &lanes[lane], &flows[vm]);
	for (unsigned long i = 0; i < depth; i++) {
		struct slot *slot = allocate(NULL, sizeof(*slot));

		*slot = (struct slot){ .load = load, .queue = queue, .next = slots };
		slots = slot;
		event_at(&slot->event, now_ns + random_below(MS), submit);
	}
}

static void add_load(char *line)
{
	enum {
		VM,
		PRIORITY,
		WEIGHT,
		IOPS,
		MBPS,
		LATENCY,
		OP,
		BYTES,
		DEPTH,
		QUEUES,
		THINK,
		STOP,
		FIELDS
	};
	unsigned long f[FIELDS];

	for (int i = 0; i < FIELDS; i++)
		f[i] = strtoul(line, &line, 10);
	if (f[VM] >= MAX_VMS || load_count == MAX_LOADS)
		errx(2, "too many VMs or loads");

	struct load *load = &loads[load_count++];

	*load = (struct load){ f[OP], f[BYTES], f[THINK] * US,
			       .stop_ns = f[STOP] ? now_ns + f[STOP] * MS : UINT64_MAX };
	flows[f[VM]].vm = &vms[f[VM]];
	sched_vm_set(&vms[f[VM]], &(struct sched_policy){ f[PRIORITY], f[WEIGHT], f[IOPS], f[MBPS],
							  f[LATENCY] });
	for (unsigned long i = 0; i < f[QUEUES]; i++)
		add_queue(load, f[VM], f[DEPTH]);
	if (f[STOP])
		event_at(allocate(NULL, sizeof(struct event)), load->stop_ns,
			 hurry_those_that_stop);
}

static int compare(const void *left, const void *right)
{
	uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;

	return (a > b) - (a < b);
}

static void report(const struct load *load, uint64_t duration_ns)
{
	uint32_t median = 0, p99 = 0;

	if (load->count) {
		qsort(load->latencies_us, load->count, sizeof(uint32_t), compare);
		median = load->latencies_us[load->count / 2];
		p99 = load->latencies_us[load->count * 99 / 100];
	}
	printf("%f %u %u %f\n", (double)load->count * 1e9 / (double)duration_ns, median, p99,
	       load->drained_ns > load->stop_ns ? (double)(load->drained_ns - load->stop_ns) / 1e6 :
						  0);
}

int main(int argc, char **argv)
{
	static struct event round;
	char line[256];

	lane_count = argc == 7 ? (unsigned int)strtoul(argv[3], NULL, 10) : 0;
	if (lane_count < 1 || lane_count > MAX_LANES || !drive_choose(argv[1]))
		errx(2, "usage: simulate MODEL fair|fcfs LANES SEED WARM_UP_MS MEASURE_MS");
	fair = strcmp(argv[2], "fair") == 0;
	random_seed((unsigned int)strtoul(argv[4], NULL, 10));
	measure_from_ns = now_ns + strtoul(argv[5], NULL, 10) * MS;

	uint64_t duration_ns = strtoul(argv[6], NULL, 10) * MS;

	sched_device_init(&device, seats, MAX_LANES);
	for (unsigned int i = 0; i < lane_count; i++)
		sched_lane_open(&lanes[i], &device);
	while (fgets(line, sizeof(line), stdin))
		add_load(line);

	poll_lanes(&round);
	while (now_ns < measure_from_ns + duration_ns)
		event_run_next();
	for (unsigned int i = 0; i < load_count; i++)
		report(&loads[i], duration_ns);
	return 0;
}
