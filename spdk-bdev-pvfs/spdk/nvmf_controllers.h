/* SPDX-License-Identifier: BSD-3-Clause */
/* What SPDK's target knows of hosts and has no public call for. For the application thread. */
#pragma once

#include "spdk/nvmf.h"

/* Of the host, or with NULL of any. One lasts until its last request has ended. */
bool controllers_exist(const struct spdk_nvmf_subsystem *subsystem, const char *host_nqn);

/* Only those that have passed authentication. */
unsigned int controllers_connected(const struct spdk_nvmf_subsystem *subsystem,
				   const char *host_nqn);

/* Whether SPDK would take it as a host's name. */
bool controllers_accept_nqn(const char *nqn);
