/* SPDX-License-Identifier: BSD-3-Clause */
/* What differs between the NVMe-oF targets of the SPDK releases that mk/spdk accepts. */
#pragma once

#include "spdk/nvmf.h"
#include "spdk/version.h"

#define HAVE_SPDK_26_05 (SPDK_VERSION >= SPDK_VERSION_NUM(26, 5, 0))

/* An initializer of struct spdk_nvmf_ns_reservation_ops, whose members' names differ. */
#define COMPAT_RESERVATION_OPS(can_persist, store, load) { can_persist, store, load }

/* How many buffers of each size a poll group keeps for itself. */
static inline void compat_set_buffer_caches(struct spdk_nvmf_transport_opts *options,
					    uint32_t count)
{
#if HAVE_SPDK_26_05
	options->iobuf_small_cache_size = count;
	options->iobuf_large_cache_size = count;
#else
	options->buf_cache_size = count;
#endif
}

/* Calls `done` on this thread, unless it returns an error. */
static inline int compat_disconnect_host(struct spdk_nvmf_subsystem *subsystem,
					 const char *host_nqn,
					 spdk_nvmf_tgt_subsystem_listen_done_fn done, void *context)
{
#if HAVE_SPDK_26_05
	const uint64_t default_timeout = 0;

	return spdk_nvmf_subsystem_disconnect_host(subsystem, host_nqn, done, context,
						   default_timeout);
#else
	return spdk_nvmf_subsystem_disconnect_host(subsystem, host_nqn, done, context);
#endif
}
