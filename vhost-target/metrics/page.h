/* SPDX-License-Identifier: BSD-3-Clause */
/* A metrics endpoint for C, on prometheus-cpp. It knows nothing of SPDK or of volumes. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTNEXTLINE(performance-enum-size): C11 cannot give it one */
enum metric_type { METRIC_COUNTER, METRIC_GAUGE, METRIC_HISTOGRAM };

/* Known by its address. */
struct metric {
	enum metric_type type;
	const char *name, *help;
};

/* One scrape's answer. Samples may be added in any order. */
struct page;

/* Names and values in turn. */
#define LABELS(...) ((const char *const[]){ __VA_ARGS__, NULL })

void page_add(struct page *page, const struct metric *metric, const char *const *labels,
	      double value);

/* `counts` are of each bucket alone. The last of `bounds` is infinite. */
void page_add_histogram(struct page *page, const struct metric *metric, const char *const *labels,
			const double *bounds, const uint64_t *counts, size_t buckets, double sum);

/*
 * Serves /metrics until the process ends, on threads that take after the calling one. They call
 * `fill` one at a time. Returns the port, or -1 if it cannot listen.
 */
int page_serve(const char *address, void (*fill)(struct page *page));

#ifdef __cplusplus
}
#endif
