/* SPDX-License-Identifier: BSD-3-Clause */
#include "policy.h"

void policy_change_apply(const struct policy_change *change, struct vm *vm)
{
	struct sched_policy policy = sched_vm_policy(&vm->sched);

	if (change->has_priority)
		policy.priority = change->to.priority;
	if (change->has_weight)
		policy.weight = change->to.weight;
	if (change->has_max_iops)
		policy.max_iops = change->to.max_iops;
	if (change->has_max_mbps)
		policy.max_mbps = change->to.max_mbps;
	if (change->has_latency)
		policy.latency_us = change->to.latency_us;
	sched_vm_set(&vm->sched, &policy);
}
