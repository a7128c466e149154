/* SPDX-License-Identifier: BSD-3-Clause */
#include "port.h"

#include "blk.h"
#include "placement.h"
#include "pvfs/thread.h"
#include "queue.h"
#include "reactor.h"
#include "server.h"
#include "spdk/bdev_module.h"
#include "spdk/log.h"
#include "spdk/string.h"

#define LOG_LINES_PER_MINUTE 20
#define HANG_PATIENCE_S 3

static TAILQ_HEAD(, port) ports = TAILQ_HEAD_INITIALIZER(ports);
static atomic_uint local_ports;
static const char *socket_directory;
static spdk_msg_fn when_stopped; /* set once we are stopping */

/* Only a name for our claims, so that nothing else writes to a guest's disk. */
static struct spdk_bdev_module claimant = { .name = "pvfsd" };

void port_log(void *context, const char *format, ...)
{
	struct port *port = context;
	time_t minute = time(NULL) / 60;
	va_list arguments;
	char text[320];

	if (atomic_exchange(&port->log_minute, minute) != minute)
		port->log_lines = 0;

	unsigned int line = ++port->log_lines;

	if (line > LOG_LINES_PER_MINUTE)
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	SPDK_WARNLOG("volume %s of VM %s: %s%s\n", port->info->name, port->info->vm, text,
		     line == LOG_LINES_PER_MINUTE ? " (no more of these this minute)" : "");
}

static void read_config(void *context, uint8_t *config)
{
	blk_config(((struct port *)context)->info, config);
}

static const char *add_memory(void *context, struct guest_region *region, int fd)
{
	struct port *port = context;

	if (region->on_disk)
		port_log(
			port,
			"the guest's RAM is a file on disk, whose page faults stall other VMs: use memory-backend-memfd");

	const char *why = port->info->needs_dma ? dma_add_region(&port->dma, region, fd) : NULL;

	/* For a move to a PCI drive. Without it, the region's data is copied there. */
	region->device_fd = why ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
	return why;
}

static void remove_memory(void *context, const struct guest_region *region)
{
	struct port *port = context;

	if (port->info->needs_dma)
		dma_remove_region(&port->dma, region);
	if (region->device_fd >= 0)
		close(region->device_fd);
}

static int start_queue(void *context, struct vhost_queue *queue)
{
	struct port *port = context;

	dma_release_unused(&port->dma);
	return queue_start(port, queue);
}

static void stop_queue(void *context, struct vhost_queue *queue)
{
	queue_stop(queue);
}

static bool admits(void *context, int connection)
{
	struct pvfs_error why_not;

	if (gate_admits(&((struct port *)context)->gate, connection, &why_not))
		return true;
	port_log(context, "refused a client: %s", why_not.text);
	return false;
}

static void set_client(void *context, bool connected, pid_t process)
{
	struct port *port = context;
	struct pvfs_counters *counters = port->info->counters;

	dma_release_unused(&port->dma);
	counters->client = process;
	counters->connected = connected;
}

_Static_assert(PVFS_MAX_HOST_TAG <= VHOST_MAX_HOST_TAG, "a ring's mark holds a host's tag");

struct newcomer {
	struct pvfs_volume *volume;
	struct vhost_arrival arrival;
};

static void take_lease(void *argument)
{
	const struct newcomer *guest = argument;

	pvfs_expect_last_host(guest->volume, guest->arrival.from);
	if (guest->arrival.how == VHOST_GUEST_STALE)
		pvfs_deny_lease(
			guest->volume,
			"its VM moved while its last pvfsd was down or fenced, so its memory cannot be trusted: stop this VM, and start it again");
	else
		pvfs_take_lease(guest->volume, guest->arrival.how == VHOST_GUEST_RETURNING);
}

static bool guest_arrives(void *context, struct vhost_arrival arrival)
{
	struct port *port = context;

	if (port->info->remote) {
		reactor_call(reactor_of_application(), take_lease,
			     &(struct newcomer){ port->volume, arrival });
		return true;
	}
	if (arrival.how == VHOST_GUEST_STALE)
		port_log(
			port,
			"its VM was saved or moved while pvfsd was down, and has lost track of its requests: reset the VM");
	return arrival.how != VHOST_GUEST_STALE;
}

/* A guest that has lost its disk must not get it back by moving. */
static struct vhost_arrival next_arrival(void *context)
{
	const struct pvfs_volume *volume = ((struct port *)context)->volume;

	if (pvfs_lease_is_denied(volume))
		return (struct vhost_arrival){ .how = VHOST_GUEST_STALE };
	return (struct vhost_arrival){ .how = VHOST_GUEST_NEW, .from = pvfs_last_host(volume) };
}

static void let_go(void *volume)
{
	pvfs_let_go(volume);
}

static void guest_leaves(void *context)
{
	struct port *port = context;

	port->migrating = false;
	if (port->info->remote)
		reactor_call(reactor_of_application(), let_go, port->volume);
}

static void follow_move(struct port *port, struct guest_memory *memory)
{
	for (struct guest_region *region = memory->regions;
	     region < memory->regions + memory->count; region++) {
		if (!port->info->needs_dma) {
			dma_remove_region(&port->dma, region);
			region->device_data = NULL;
		} else if (!region->device_data && region->device_fd >= 0) {
			dma_add_region(&port->dma, region, region->device_fd);
		}
	}
	dma_release_unused(&port->dma);
}

static void interlude(void *context, struct guest_memory *memory)
{
	struct port *port = context;

	if (!pause_accept(&port->pause))
		return;
	placement_end(port);
	pause_wait(&port->pause);
	placement_begin(port);
	if (memory)
		follow_move(port, memory);
}

static const struct vhost_device_ops device_ops = {
	.read_config = read_config,
	.add_memory = add_memory,
	.remove_memory = remove_memory,
	.start_queue = start_queue,
	.stop_queue = stop_queue,
	.admits = admits,
	.set_client = set_client,
	.interlude = interlude,
	.log = port_log,
	.guest_arrives = guest_arrives,
	.next_arrival = next_arrival,
	.guest_leaves = guest_leaves,
};

static void free_port(struct port *port)
{
	if (port->server)
		vhost_server_destroy(port->server);
	if (port->desc)
		spdk_bdev_close(port->desc);
	free(port->path);
	free(port);
}

static void thread_ended(void *argument)
{
	struct port *port = argument;

	pthread_join(port->thread, NULL);
	TAILQ_REMOVE(&ports, port, link);
	local_ports -= !port->info->remote;
	pvfs_frontend_detached(port->volume);
	free_port(port);
	if (when_stopped && TAILQ_EMPTY(&ports))
		when_stopped(NULL);
}

static void *run_thread(void *argument)
{
	struct port *port = argument;

	placement_begin(port);
	vhost_server_run(port->server);
	placement_end(port);
	pvfs_thread_send(spdk_thread_get_app_thread(), thread_ended, port);
	return NULL;
}

static void on_bdev_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *context)
{
	if (type == SPDK_BDEV_EVENT_REMOVE) {
		vhost_server_stop(((struct port *)context)->server);
		pause_end(&((struct port *)context)->pause);
	}
	if (type == SPDK_BDEV_EVENT_RESIZE)
		vhost_server_config_changed(((struct port *)context)->server);
}

static int open_port(struct port *port, struct pvfs_error *error)
{
	const char *name = port->info->name;
	int rc = spdk_bdev_open_ext(name, false, on_bdev_event, port, &port->desc);

	if (!rc)
		rc = spdk_bdev_module_claim_bdev_desc(
			port->desc, SPDK_BDEV_CLAIM_READ_MANY_WRITE_ONE, NULL, &claimant);
	if (rc)
		return pvfs_fail(error, rc, "cannot claim volume '%s': %s", name,
				 spdk_strerror(-rc));

	port->path = spdk_sprintf_alloc("%s/%s.sock", socket_directory, name);
	rc = port->path ? vhost_server_create(port->path, &port->device, &port->server) : -ENOMEM;
	if (rc == -ENAMETOOLONG)
		return pvfs_fail(
			error, rc,
			"a socket's path has at most 107 bytes: shorten 'name' or --run-dir");
	if (!rc)
		rc = pvfs_thread_start(&port->thread, "pvfs-vhost", run_thread, port);
	if (rc)
		return pvfs_fail(error, rc, "cannot listen at %s/%s.sock: %s", socket_directory,
				 name, spdk_strerror(-rc));
	return 0;
}

static void *attach(struct pvfs_volume *volume, struct pvfs_error *error)
{
	size_t size = sizeof(struct port) + reactor_count() * sizeof(struct port_lane);
	struct port *port = when_stopped ? NULL : aligned_alloc(_Alignof(struct port), size);

	if (!port) {
		pvfs_fail(error, when_stopped ? -ESHUTDOWN : -ENOMEM,
			  when_stopped ? "pvfsd is stopping" : "out of memory");
		return NULL;
	}
	memset(port, 0, size);
	port->gate = GATE_INITIALIZER;
	pause_init(&port->pause);
	port->volume = volume;
	port->info = pvfs_volume_info(volume);
	port->device = (struct vhost_device){ .ops = &device_ops,
					      .context = port,
					      .features = blk_features(port->info),
					      .migrates = port->info->remote,
					      .kicks = &port->info->counters->kicks };
	port->dma = (struct dma_client){ .state = &port->info->counters->dma,
					 .log = port_log,
					 .log_context = port };

	if (open_port(port, error)) {
		free_port(port);
		return NULL;
	}
	TAILQ_INSERT_TAIL(&ports, port, link);
	local_ports += !port->info->remote;
	return port;
}

static bool in_use(void *context)
{
	return vhost_server_connected(((struct port *)context)->server);
}

static void describe_dma(const struct pvfs_dma_text *dma, struct spdk_json_write_ctx *w)
{
	if (!dma)
		return;
	spdk_json_write_named_string(w, "dma", dma->mode);
	if (!*dma->reason)
		return;
	spdk_json_write_named_string(w, "dma_reason", dma->reason);
	spdk_json_write_named_string(w, "dma_cause", dma->cause);
	spdk_json_write_named_string(w, "dma_fix", dma->fix);
}

static void describe(void *context, struct spdk_json_write_ctx *w)
{
	const struct port *port = context;
	struct pvfs_totals totals;

	pvfs_counters_total(port->info->counters, &totals);
	spdk_json_write_named_string(w, "socket", port->path);
	spdk_json_write_named_bool(w, "connected", in_use(context));
	if (port->info->remote)
		spdk_json_write_named_bool(w, "migrating", port->migrating);
	spdk_json_write_named_array_begin(w, "queues_per_reactor");
	for (unsigned int i = 0; i < reactor_count(); i++)
		spdk_json_write_uint32(w, port->lanes[i].queues);
	spdk_json_write_array_end(w);
	spdk_json_write_named_object_begin(w, "requests");
	for (enum pvfs_op op = 0; op < PVFS_OP_COUNT; op++)
		spdk_json_write_named_uint64(w, pvfs_op_name(op), totals.started[op]);
	spdk_json_write_object_end(w);
	spdk_json_write_named_uint64(w, "errors", totals.errors);
	spdk_json_write_named_uint64(w, "queue_faults", totals.queue_faults);
	spdk_json_write_named_uint64(w, "kicks", port->info->counters->kicks);
	spdk_json_write_named_uint64(w, "interrupts", totals.interrupts);
	if (port->info->needs_dma)
		spdk_json_write_named_uint64(w, "copied_requests", totals.copied);
	describe_dma(pvfs_dma_text(port->info->counters->dma), w);
}

static int allow(void *context, const struct pvfs_grant *grant, struct pvfs_error *error)
{
	struct port *port = context;

	return gate_set(&port->gate, port->path, grant, error);
}

static bool pause_port(void *context)
{
	struct port *port = context;

	if (port->pause.state == PAUSE_NONE) {
		port->pause.state = PAUSE_ASKED;
		vhost_server_interrupt(port->server);
	}
	return port->pause.state == PAUSE_ACCEPTED;
}

static void resume_port(void *context)
{
	pause_end(&((struct port *)context)->pause);
}

void ports_start(const char *directory)
{
	static const struct pvfs_frontend frontend = { attach, in_use,	   describe,
						       allow,  pause_port, resume_port };

	socket_directory = directory;
	pvfs_set_frontend(&frontend);
}

/* Local volumes are down until the next pvfsd starts, which fences and repeats what is left here.
 */
static void *end_despite_hang(void *unused)
{
	do
		sleep(HANG_PATIENCE_S);
	while (local_ports || !pvfs_end_may_hang());
	SPDK_WARNLOG("stopping without waiting longer for storage that does not answer\n");
	_exit(EXIT_SUCCESS);
}

void ports_stop(spdk_msg_fn done)
{
	struct port *port;
	pthread_t thread;

	if (!pvfs_thread_start(&thread, "pvfs-end", end_despite_hang, NULL))
		pthread_detach(thread);
	when_stopped = done;
	TAILQ_FOREACH(port, &ports, link)
		vhost_server_stop(port->server);
	if (TAILQ_EMPTY(&ports))
		done(NULL);
}
