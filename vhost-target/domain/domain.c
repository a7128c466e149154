/* SPDX-License-Identifier: BSD-3-Clause */
#include "domain.h"

#include <err.h>

#include "daemon.h"
#include "exports.h"
#include "files.h"
#include "flags.h"
#include "log.h"
#include "spdk/bdev.h"
#include "stock_calls.h"
#include "target.h"

#define DEFAULT_LISTEN "127.0.0.1:4420"

/* A request passes the bdev layer twice. More than these wait their turn. */
#define BDEV_IOS_PER_CORE 8192
#define SMALL_BUFFERS_PER_CORE 1024
#define LARGE_BUFFERS_PER_CORE 256
#define MESSAGES_PER_CORE 16384

static const char usage[] =
	"usage: pvfsd [OPTION]...\n"
	"Exports pvfs volumes to hosts over NVMe/TCP, until SIGTERM or SIGINT.\n"
	"\n"
	"  --listen ADDR:PORT   where hosts connect (default " DEFAULT_LISTEN ")\n"
	"  --state-dir DIR      one daemon's own folder (default /var/lib/pvfs)\n"
	"  --run-dir DIR        holds rpc.sock (default /run/pvfs)\n"
	"  --cores LIST         CPUs that poll, each at 100%, as in 2,4-5 (default: the last)\n"
	"  --memory SIZE        SPDK's memory where there are no hugepages; as in 1536M or\n"
	"                       4 GiB (default 2G)\n"
	"  --idle-sleep TIME    after so long without traffic, as in 100ms, let a CPU look\n"
	"                       only once a millisecond (default off)\n"
	"  --metrics ADDR:PORT  where to serve /metrics, or off (default 127.0.0.1:9440)\n"
	"  --help, --version\n";

static struct spdk_nvme_transport_id address;

static void take_listen(const char *text)
{
	const char *colon = strrchr(text, ':'), *rest = colon ? colon + 1 : "";
	long port = read_number(&rest);
	int length = colon ? (int)(colon - text) : 0;
	int brackets = length > 1 && text[0] == '[' && colon[-1] == ']';
	struct in6_addr parsed;

	spdk_nvme_trid_populate_transport(&address, SPDK_NVME_TRANSPORT_TCP);
	address.adrfam = brackets ? SPDK_NVMF_ADRFAM_IPV6 : SPDK_NVMF_ADRFAM_IPV4;
	snprintf(address.traddr, sizeof(address.traddr), "%.*s", length - 2 * brackets,
		 text + brackets);
	snprintf(address.trsvcid, sizeof(address.trsvcid), "%ld", port);
	if (port < 1 || port > UINT16_MAX || *rest ||
	    inet_pton(brackets ? AF_INET6 : AF_INET, address.traddr, &parsed) != 1)
		errx(EXIT_USAGE,
		     "--listen: '%s' is not ADDR:PORT, like 10.0.0.2:4420 or [::1]:4420", text);
}

static void prepare(const char *run_dir, const char *state_dir)
{
	files_prepare(state_dir);
}

/* Clearing the pages of SPDK's usual pools would be much of a restart. */
static void adjust(struct spdk_app_opts *app)
{
	struct spdk_iobuf_opts buffers;
	struct spdk_bdev_opts bdev;
	uint32_t cores = 1;

	for (const char *list = app->lcore_map; *list; list++)
		cores += *list == ',';
	spdk_bdev_get_opts(&bdev, sizeof(bdev));
	bdev.bdev_io_pool_size = cores * BDEV_IOS_PER_CORE - 1;
	spdk_iobuf_get_opts(&buffers, sizeof(buffers));
	buffers.small_pool_count = (uint64_t)cores * SMALL_BUFFERS_PER_CORE;
	buffers.large_pool_count = (uint64_t)cores * LARGE_BUFFERS_PER_CORE;
	if (spdk_bdev_set_opts(&bdev) || spdk_iobuf_set_opts(&buffers))
		errx(EXIT_FAILURE, "SPDK refused the sizes of our pools");

	app->msg_mempool_size = (size_t)cores * MESSAGES_PER_CORE - 1;
	app->log = log_line;
}

static int start(const struct options *options, struct pvfs_error *error)
{
	stock_calls_refuse_save_config(
		"a storage domain's configuration has its hosts' keys: copy its state disk instead");
	/* Exports learn of volumes from the inventory, which otherwise only metrics ask for. */
	if (options->no_metrics)
		pvfs_start_measuring();
	return exports_start(&address, options->idle_sleep_ms, error);
}

int domain_run(int argc, char **argv)
{
	static const struct daemon_kind kind = {
		.command_line = { usage, "listen", true, take_listen, false },
		.hugepage_mib = DOMAIN_HUGEPAGE_MIB,
		.prepare = prepare,
		.adjust = adjust,
		.start = start,
		.stop = exports_stop,
	};

	take_listen(DEFAULT_LISTEN);
	return daemon_run(&kind, argc, argv);
}
