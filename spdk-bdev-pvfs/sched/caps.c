/* SPDX-License-Identifier: BSD-3-Clause */
#include "caps.h"

#define FRACTION 16
#define NS_PER_SECOND UINT64_C(1000000000)
#define NS_PER_BYTE_AT_1_MBPS 1000

/* What a VM may save up, so that a pause of its own or of a reactor costs it nothing. */
#define BURST_NS 20000000

atomic_uint sched_policy_generation;

void sched_vm_set(struct sched_vm *vm, const struct sched_policy *policy)
{
	bool new_iops = atomic_exchange(&vm->max_iops, policy->max_iops) != policy->max_iops;
	bool new_mbps = atomic_exchange(&vm->max_mbps, policy->max_mbps) != policy->max_mbps;

	if (new_iops || new_mbps)
		vm->requests_until = vm->bytes_until = vm->owes_until_ns = 0;
	vm->priority = policy->priority;
	vm->weight = policy->weight;
	vm->latency_us = policy->latency_us;
	sched_policy_generation++;
}

struct sched_policy sched_vm_policy(const struct sched_vm *vm)
{
	return (struct sched_policy){ vm->priority, vm->weight, vm->max_iops, vm->max_mbps,
				      vm->latency_us };
}

/* Books the next `span` of a cap's time, and returns its beginning. */
static uint64_t book(_Atomic uint64_t *until, uint64_t span, uint64_t now_ns)
{
	uint64_t earliest = now_ns > BURST_NS ? (now_ns - BURST_NS) * FRACTION : 0;
	uint64_t spent = atomic_load_explicit(until, memory_order_relaxed), start;

	do
		start = spent > earliest ? spent : earliest;
	while (!atomic_compare_exchange_weak(until, &spent, start + span));
	return start / FRACTION;
}

uint64_t caps_charge_bytes(struct sched_vm *vm, uint64_t bytes, uint64_t now_ns)
{
	uint32_t mbps = vm->max_mbps;

	if (!mbps)
		return 0;
	return book(&vm->bytes_until, bytes * NS_PER_BYTE_AT_1_MBPS * FRACTION / mbps, now_ns);
}

uint64_t caps_charge(struct sched_vm *vm, const struct sched_request *request, uint64_t now_ns)
{
	uint32_t iops = vm->max_iops;
	uint64_t by_count = 0, by_bytes = 0;

	if (iops)
		by_count = book(&vm->requests_until, NS_PER_SECOND * FRACTION / iops, now_ns);
	/* A zeroing moves no bytes itself, but waits for those that earlier ones have caused. */
	if (request->op != PVFS_OP_FLUSH)
		by_bytes = caps_charge_bytes(vm, request->op <= PVFS_OP_WRITE ? request->length : 0,
					     now_ns);
	return by_count > by_bytes ? by_count : by_bytes;
}
