/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * other_app CONFIG CORES: an SPDK program that knows nothing of pvfs. It writes, flushes and reads
 * the bdev named "volume", and prints what it read.
 */
#include <err.h>

#include "spdk/bdev.h"
#include "spdk/event.h"

static struct spdk_bdev_desc *desc;
static struct spdk_io_channel *channel;

static void check(struct spdk_bdev_io *io, bool success)
{
	if (!success)
		errx(1, "a request failed");
	spdk_bdev_free_io(io);
}

static void was_read(struct spdk_bdev_io *io, bool success, void *unused)
{
	struct iovec *iov;
	int count;

	spdk_bdev_io_get_iovec(io, &iov, &count);
	if (success)
		printf("read back: %.512s\n", (const char *)iov->iov_base);
	check(io, success);
	spdk_put_io_channel(channel);
	spdk_bdev_close(desc);
	spdk_app_stop(0);
}

static void flushed(struct spdk_bdev_io *io, bool success, void *unused)
{
	check(io, success);
	/* Without a buffer, so that the module must find one. */
	if (spdk_bdev_read(desc, channel, NULL, 512, 512, was_read, NULL))
		errx(1, "cannot read");
}

static void written(struct spdk_bdev_io *io, bool success, void *unused)
{
	check(io, success);
	if (spdk_bdev_flush(desc, channel, 512, 512, flushed, NULL))
		errx(1, "cannot flush");
}

static void on_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *unused)
{
}

static void started(void *unused)
{
	static char text[512] = "through the bdev API";

	if (spdk_bdev_open_ext("volume", true, on_event, NULL, &desc))
		errx(1, "cannot open the volume");
	channel = spdk_bdev_get_io_channel(desc);
	if (!channel || spdk_bdev_write(desc, channel, text, 512, sizeof(text), written, NULL))
		errx(1, "cannot write");
}

int main(int argc, char **argv)
{
	struct spdk_app_opts options;

	if (argc != 3)
		errx(2, "usage: other_app CONFIG CORES");
	spdk_app_opts_init(&options, sizeof(options));
	options.name = "other_app";
	options.json_config_file = argv[1];
	options.reactor_mask = argv[2];
	options.rpc_addr = NULL;
	options.no_huge = options.no_pci = options.disable_cpumask_locks = true;
	options.mem_size = 1024;
	options.num_entries = 0;

	int rc = spdk_app_start(&options, started, NULL);

	spdk_app_fini();
	return rc;
}
