/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvmf_controllers.h"

#include "nvmf/nvmf_internal.h"

static unsigned int count(const struct spdk_nvmf_subsystem *subsystem, const char *host_nqn,
			  bool enabled_only)
{
	const struct spdk_nvmf_ctrlr *controller;
	unsigned int found = 0;

	TAILQ_FOREACH(controller, &subsystem->ctrlrs, link)
		found += (!host_nqn || strcmp(controller->hostnqn, host_nqn) == 0) &&
			 (!enabled_only || controller->vcprop.cc.bits.en);
	return found;
}

bool controllers_exist(const struct spdk_nvmf_subsystem *subsystem, const char *host_nqn)
{
	return count(subsystem, host_nqn, false);
}

/* A host can enable its controller only after it has authenticated. */
unsigned int controllers_connected(const struct spdk_nvmf_subsystem *subsystem,
				   const char *host_nqn)
{
	return count(subsystem, host_nqn, true);
}

bool controllers_accept_nqn(const char *nqn)
{
	return nvmf_nqn_is_valid(nqn);
}
