/* SPDX-License-Identifier: BSD-3-Clause */
/* A pvfsd's life, from its flags to its exit: a host's, and a storage domain's. */
#pragma once

#include "metrics.h"
#include "spdk/event.h"

struct daemon_kind {
	struct command_line command_line;
	int hugepage_mib; /* with less free, it uses plain memory */
	/* Before SPDK starts. The paths are absolute, and last. `adjust` may be NULL. */
	void (*prepare)(const char *run_dir, const char *state_dir);
	void (*adjust)(struct spdk_app_opts *app);
	/* On the application thread, before any volume is made. A stop follows a failure too. */
	int (*start)(const struct options *options, struct pvfs_error *error);
	void (*stop)(spdk_msg_fn done);
	metrics_source *add_metrics;
};

/* Returns the exit status. */
int daemon_run(const struct daemon_kind *kind, int argc, char **argv);

/* Names the cause, and stops the daemon with a failure. For the application thread. */
void daemon_fail(const struct pvfs_error *error);
