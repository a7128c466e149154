/* SPDX-License-Identifier: BSD-3-Clause */
#include "controller.h"

#include "support/json_text.h"
#include "support/own_rpc.h"

bool controller_is_enabled(const char *controller)
{
	char *text = own_rpc_on("bdev_nvme_get_controllers", controller);
	struct spdk_json_val *answer = json_text_parse(text);
	const struct spdk_json_val *state = answer ? json_member(answer, "state") : NULL;
	bool enabled = state && spdk_json_strequal(state, "enabled");

	free(answer);
	free(text);
	return enabled;
}

void controller_reset(const char *controller)
{
	free(own_rpc_on("bdev_nvme_reset_controller", controller));
}
