/* SPDX-License-Identifier: BSD-3-Clause */
#include "metrics.h"

#include "pvfs/rpc.h"
#include "pvfs/thread.h"
#include "reactor_time.h"
#include "spdk/log.h"
#include "storage.h"

#define DEFAULT_ADDRESS "127.0.0.1:9440"

static const struct metric build_info = { METRIC_GAUGE, "pvfs_build_info",
					  "pvfsd's version. Always 1." };
static const struct metric reactor_seconds = {
	METRIC_COUNTER, "pvfs_reactor_seconds_total",
	"A reactor's time: busy with requests, polling in vain, or asleep."
};

static char listening[300];
static metrics_source *add_more;

static void add_reactors(struct page *page)
{
	static const char *const modes[] = {
		[REACTOR_BUSY] = "busy", [REACTOR_IDLE] = "idle", [REACTOR_ASLEEP] = "asleep"
	};
	double seconds[REACTOR_MODES];
	char name[16];

	for (unsigned int core = 0; core < CPU_SETSIZE; core++) {
		if (!reactor_time_read(core, seconds))
			continue;
		snprintf(name, sizeof(name), "%u", core);
		for (int mode = 0; mode < REACTOR_MODES; mode++)
			page_add(page, &reactor_seconds, LABELS("core", name, "mode", modes[mode]),
				 seconds[mode]);
	}
}

static void fill(struct page *page)
{
	struct pvfs_inventory *inventory = pvfs_inventory_get();

	page_add(page, &build_info, LABELS("version", PVFS_VERSION), 1);
	add_reactors(page);
	if (inventory)
		storage_metrics(page, inventory);
	if (add_more)
		add_more(page, inventory);
	pvfs_inventory_put(inventory);
}

/* On a thread that keeps off the reactors' cores, as the server's then do. */
static void *listen_at(void *argument)
{
	const char *address = argument;
	int port = page_serve(address, fill);

	if (port >= 0)
		snprintf(listening, sizeof(listening), "%.*s:%d",
			 (int)(strrchr(address, ':') - address), address, port);
	return NULL;
}

int metrics_start(const struct options *options, metrics_source *more, struct pvfs_error *error)
{
	const char *address = options->metrics ?: DEFAULT_ADDRESS;
	pthread_t thread;

	if (options->no_metrics)
		return 0;
	add_more = more;
	pvfs_start_measuring();
	if (pvfs_thread_start(&thread, "pvfs-metrics", listen_at, (void *)address) == 0)
		pthread_join(thread, NULL);
	if (*listening) {
		SPDK_NOTICELOG("metrics are at http://%s/metrics\n", listening);
		return 0;
	}

	pvfs_fail(error, -EADDRNOTAVAIL,
		  "--metrics: cannot listen at %s: it is in use, or no address of this host",
		  address);
	if (options->metrics)
		return error->code;
	/* Guests should not go without their disks for a port that nobody asked for. */
	SPDK_WARNLOG("%s\n", error->text);
	return 0;
}

static int get_address(struct rpc_call *call, struct pvfs_error *error)
{
	if (!*listening)
		return pvfs_fail(error, -ENOENT, "pvfsd serves no metrics: see its --metrics");
	return rpc_reply_string(call, listening);
}
PVFS_RPC(pvfs_metrics_get_address, .handler = get_address)
