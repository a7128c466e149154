/* SPDX-License-Identifier: BSD-3-Clause */
/* A VM's policy, and its caps over all devices. For any thread. */
#pragma once

#include <stdatomic.h>

#include "pvfs/request.h"

#define SCHED_CACHE_LINE 64
#define SCHED_PRIORITIES 3

/* Zero in the last three is none. */
struct sched_policy {
	uint32_t priority; /* 0 is the highest */
	uint32_t weight;
	uint32_t max_iops, max_mbps;
	uint32_t latency_us;
};

struct sched_vm {
	atomic_uint priority, weight, max_iops, max_mbps, latency_us;
	/* Until when each cap is spent, in sixteenths of a nanosecond. */
	_Atomic uint64_t requests_until, bytes_until;
	_Atomic uint64_t owes_until_ns; /* for what was hurried past the caps */
};

/* Changes with any VM's policy. */
extern atomic_uint sched_policy_generation;

/* One thread at a time. Zeros are a VM that has no policy yet. */
void sched_vm_set(struct sched_vm *vm, const struct sched_policy *policy);
struct sched_policy sched_vm_policy(const struct sched_vm *vm);

/* Charges a request to the caps, and returns when it may start. */
uint64_t caps_charge(struct sched_vm *vm, const struct sched_request *request, uint64_t now_ns);
/* The same for bytes alone. */
uint64_t caps_charge_bytes(struct sched_vm *vm, uint64_t bytes, uint64_t now_ns);
