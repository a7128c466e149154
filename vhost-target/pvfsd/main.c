/* SPDX-License-Identifier: BSD-3-Clause */
/* A host's pvfsd, which serves volumes over vhost-user. */
#include "daemon.h"
#include "exits.h"
#include "port.h"
#include "reactor.h"
#include "reasons.h"
#include "run_dir.h"
#include "shares.h"
#include "spdk/string.h"

/* SPDK's pools take about 350 MiB as it starts. */
#define HUGEPAGE_MIB 512

static const char usage[] =
	"usage: pvfsd [OPTION]...\n"
	"Serves pvfs volumes to VMs over vhost-user-blk, until SIGTERM or SIGINT.\n"
	"\n"
	"  --state-dir DIR      one daemon's own folder (default /var/lib/pvfs)\n"
	"  --run-dir DIR        holds rpc.sock and vhost/NAME.sock (default /run/pvfs)\n"
	"  --cores LIST         CPUs that poll, as in 2,4-5 (default: the last)\n"
	"  --memory SIZE        SPDK's memory, malloc bdevs included, where there are no\n"
	"                       hugepages; as in 1536M or 4 GiB (default 2G)\n"
	"  --idle-sleep TIME    when a CPU stops polling, and waits for a kick: auto, as soon\n"
	"                       as that pays; off, never; or after a time like 100ms or 5s\n"
	"                       (default: off with --cores, and auto without)\n"
	"  --metrics ADDR:PORT  where to serve /metrics, or off (default 127.0.0.1:9440)\n"
	"  --exit-reasons       also count VM exits by reason, with the kvm_exit tracepoint\n"
	"  --help, --version\n";

static const char *given_run_dir;
static char *vhost_dir;
static atomic_bool with_reasons;
static spdk_msg_fn when_stopped;

static void take_exit_reasons(const char *unused)
{
	with_reasons = true;
}

static void prepare(const char *run_dir, const char *state_dir)
{
	vhost_dir = run_dir_prepare(run_dir);
}

static int start(const struct options *options, struct pvfs_error *error)
{
	int rc = reactors_start(options->idle_sleep_ms);

	given_run_dir = options->run_dir;
	ports_start(vhost_dir);
	if (!rc)
		rc = dma_start();
	return rc ? pvfs_fail(error, rc, "cannot start its threads: %s", spdk_strerror(-rc)) : 0;
}

static void stop_reactors(void *unused)
{
	if (atomic_exchange(&with_reasons, false))
		reasons_stop();
	dma_stop();
	reactors_stop(when_stopped);
}

static void stop(spdk_msg_fn done)
{
	when_stopped = done;
	ports_stop(stop_reactors);
}

static void add_metrics(struct page *page, const struct pvfs_inventory *inventory)
{
	if (inventory)
		exit_metrics(page, inventory, with_reasons);
	share_metrics(page, given_run_dir, inventory);
}

int main(int argc, char **argv)
{
	static const struct daemon_kind kind = {
		.command_line = { usage, "exit-reasons", false, take_exit_reasons, true },
		.hugepage_mib = HUGEPAGE_MIB,
		.prepare = prepare,
		.start = start,
		.stop = stop,
		.add_metrics = add_metrics,
	};
	int status = daemon_run(&kind, argc, argv);

	free(vhost_dir);
	return status;
}
