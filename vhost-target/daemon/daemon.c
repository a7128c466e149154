/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon.h"

#include <err.h>
#include <openssl/ssl.h>

#include "host.h"
#include "metrics.h"
#include "notify.h"
#include "spdk/log.h"
#include "spdk/module/bdev/nvme.h"

/* SPDK puts its lock file's longer name in a buffer of a socket path's size. */
#define MAX_RUN_DIR_LENGTH 98

/* As in Linux's own driver. */
#define NVME_TIMEOUT_US UINT64_C(30000000)

/* Less than a keep-alive's 10 s, so a lost connection's writes are dropped before we repeat them.
 */
#define NVME_TCP_PATIENCE_LOG2_MS 13

static const struct daemon_kind *kind;
static char *state_dir, *run_dir;
static char rpc_socket[sizeof(((struct sockaddr_un *)NULL)->sun_path)];
static int exit_status;

static void stop_spdk(void *unused)
{
	spdk_app_stop(exit_status);
}

static void shut_down(void)
{
	static bool begun;

	notify_stop();
	if (!begun)
		kind->stop(stop_spdk);
	begun = true;
}

void daemon_fail(const struct pvfs_error *error)
{
	warnx("%s", error->text);
	exit_status = EXIT_FAILURE;
	shut_down();
}

static void started(void *argument)
{
	const struct options *options = argument;
	struct pvfs_error error;

	if (kind->start(options, &error) || metrics_start(options, kind->add_metrics, &error) ||
	    pvfs_keep_state(state_dir, rpc_socket, &error)) {
		daemon_fail(&error);
		return;
	}
	SPDK_NOTICELOG("pvfsd is ready at %s\n", rpc_socket);
	notify_when_ready();
}

static void prepare_directories(const struct options *options)
{
	run_dir = host_make_directory("--run-dir", options->run_dir, HOST_PASSABLE_DIRECTORY);
	if (strlen(run_dir) > MAX_RUN_DIR_LENGTH)
		errx(EXIT_FAILURE,
		     "--run-dir: %s is too long for a socket's path (%d bytes at most)", run_dir,
		     MAX_RUN_DIR_LENGTH);
	host_lock_directory("--run-dir", run_dir, "run.lock");

	state_dir = host_make_directory("--state-dir", options->state_dir, HOST_PRIVATE_DIRECTORY);
	host_lock_directory("--state-dir", state_dir, "state.lock");

	snprintf(rpc_socket, sizeof(rpc_socket), "%s/rpc.sock", run_dir);
	kind->prepare(run_dir, state_dir);

	/* DPDK makes a folder for itself under this one. */
	setenv("RUNTIME_DIRECTORY", run_dir, 1);
}

static void set_spdk_defaults(void)
{
	struct spdk_bdev_nvme_opts nvme;
	struct spdk_bdev_opts bdev;

	/* Otherwise gpt and raid would parse what guests wrote, and claim their disks. */
	spdk_bdev_get_opts(&bdev, sizeof(bdev));
	bdev.bdev_auto_examine = false;

	spdk_bdev_nvme_get_opts(&nvme, sizeof(nvme));
	nvme.enable_flush = true;
	nvme.timeout_us = NVME_TIMEOUT_US;
	nvme.transport_ack_timeout = NVME_TCP_PATIENCE_LOG2_MS;
	nvme.action_on_timeout = SPDK_BDEV_NVME_TIMEOUT_ACTION_RESET;

	if (spdk_bdev_set_opts(&bdev) || spdk_bdev_nvme_set_opts(&nvme))
		errx(EXIT_FAILURE, "SPDK refused our bdev options");

	/* This call allows a host without openssl.cnf. SPDK's, which would not, then does nothing.
	 */
	OPENSSL_init_ssl(OPENSSL_INIT_LOAD_CONFIG, NULL);
}

static const char *format_cores(const cpu_set_t *cores)
{
	static char list[CPU_SETSIZE * 5];
	size_t length = 0;

	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		if (CPU_ISSET(cpu, cores))
			length += (size_t)snprintf(list + length, sizeof(list) - length, "%s%d",
						   length ? "," : "", cpu);
	}
	return list;
}

int daemon_run(const struct daemon_kind *which, int argc, char **argv)
{
	struct options options;
	struct spdk_app_opts app;

	kind = which;
	options_parse(&kind->command_line, argc, argv, &options);
	/* Connecting to a socket takes write permission, which leaves only our own user. */
	umask(0027);
	prepare_directories(&options);
	host_raise_descriptor_limit();
	set_spdk_defaults();

	spdk_app_opts_init(&app, sizeof(app));
	app.name = "pvfsd";
	app.rpc_addr = rpc_socket;
	app.lcore_map = format_cores(&options.cores);
	app.shutdown_cb = shut_down;
	app.print_level = isatty(STDERR_FILENO) ? SPDK_LOG_WARN : SPDK_LOG_NOTICE;
	/* SPDK also sends each line to syslog. */
	if (host_stderr_is_journal())
		app.print_level = SPDK_LOG_DISABLED;
	/* Both would leave files in shared folders. */
	app.num_entries = 0;
	app.disable_cpumask_locks = true;
	/* A daemon that stops in order removes its socket. */
	app.hugedir = host_find_hugepages(kind->hugepage_mib, access(rpc_socket, F_OK) == 0);
	if (app.hugedir) {
		/* Held from the start, or guests could take what the next daemon needs. */
		app.mem_size = kind->hugepage_mib;
		/* Only root is told physical addresses, which SPDK may otherwise choose. */
		app.iova_mode = geteuid() ? "va" : NULL;
	} else {
		warnx("under %d MiB of hugepages are free: using plain memory, and no PCI drives",
		      kind->hugepage_mib);
		app.no_huge = true;
		app.no_pci = true;
		app.mem_size = options.memory_mib;
	}
	if (kind->adjust)
		kind->adjust(&app);

	int rc = spdk_app_start(&app, started, &options);

	spdk_app_fini();
	free(state_dir);
	free(run_dir);
	return rc ? EXIT_FAILURE : EXIT_SUCCESS;
}
