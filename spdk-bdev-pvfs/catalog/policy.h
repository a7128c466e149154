/* SPDX-License-Identifier: BSD-3-Clause */
/* A change to some parts of a VM's scheduling policy. For the application thread. */
#pragma once

#include "params.h"
#include "volume/vm.h"

struct policy_change {
	struct sched_policy to;
	bool has_priority, has_weight, has_max_iops, has_max_mbps, has_latency;
};

/* The rows of a table for the struct policy_change at `change`. */
/* NOLINTBEGIN(bugprone-macro-parentheses): offsetof() takes a member without any */
#define POLICY_PARAMS(container, change, required)                                                 \
	PARAM_FLAGGED("priority", param_priority, container, change.to.priority,                   \
		      change.has_priority, required),                                              \
		PARAM_FLAGGED("weight", param_weight, container, change.to.weight,                 \
			      change.has_weight, required),                                        \
		PARAM_FLAGGED("max_iops", param_limit, container, change.to.max_iops,              \
			      change.has_max_iops, required),                                      \
		PARAM_FLAGGED("max_mbps", param_limit, container, change.to.max_mbps,              \
			      change.has_max_mbps, required),                                      \
		PARAM_FLAGGED("latency_target_us", param_limit, container, change.to.latency_us,   \
			      change.has_latency, required)
/* NOLINTEND(bugprone-macro-parentheses) */

void policy_change_apply(const struct policy_change *change, struct vm *vm);
