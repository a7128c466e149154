/* SPDX-License-Identifier: BSD-3-Clause */
/* How the module starts and stops: what SPDK's bdev layer calls, and then the program. */
#include <libgen.h>

#include "io/buffers.h"
#include "reconciler.h"
#include "records.h"
#include "state.h"
#include "support/bdev_module.h"
#include "support/clock.h"
#include "support/own_rpc.h"

static int start(void)
{
	clock_init();

	int rc = buffers_start();

	if (rc)
		return rc;
	return reconciler_start();
}

static int context_size(void)
{
	return sizeof(struct pvfs_io);
}

__attribute__((constructor)) static void register_module(void)
{
	pvfs_module.module_init = start;
	pvfs_module.module_fini = buffers_stop;
	pvfs_module.fini_start = reconciler_stop;
	pvfs_module.async_fini_start = true;
	pvfs_module.get_ctx_size = context_size;
	spdk_bdev_module_list_add(&pvfs_module);
}

bool pvfs_end_may_hang(void)
{
	return network_users > 0 || members_closing > 0;
}

int pvfs_keep_state(const char *directory, const char *rpc_socket, struct pvfs_error *error)
{
	static char socket_path[PATH_MAX], run_folder[PATH_MAX];

	if (state_load(directory, error))
		return error->code;
	snprintf(socket_path, sizeof(socket_path), "%s", rpc_socket);
	own_rpc_socket = socket_path;
	catalog.journal_folder = dirname(memcpy(run_folder, socket_path, sizeof(run_folder)));
	if (reconciler_restore())
		return pvfs_fail(error, -ENOMEM, "out of memory");
	return 0;
}
