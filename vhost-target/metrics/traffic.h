/* SPDX-License-Identifier: BSD-3-Clause */
/* The metrics that volumes and shares both have. storage.c defines them. */
#pragma once

#include "page.h"
#include "pvfs/counters.h"

extern const struct metric requests, request_bytes, request_errors, requests_in_flight,
	request_duration, kicks, interrupts, queue_faults, volume_connected, vm_info;

void add_distribution(struct page *page, const struct metric *metric, const char *const *labels,
		      const struct pvfs_distribution *distribution);
