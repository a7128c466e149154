// SPDX-License-Identifier: BSD-3-Clause
#include "page.h"

#include <prometheus/collectable.h>
#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include <mutex>
#include <unordered_map>

struct page {
	std::vector<prometheus::MetricFamily> families;
	std::unordered_map<const metric *, size_t> places;
};

namespace
{
prometheus::MetricType type_of(const metric *metric)
{
	if (metric->type == METRIC_HISTOGRAM)
		return prometheus::MetricType::Histogram;
	return metric->type == METRIC_GAUGE ? prometheus::MetricType::Gauge :
					      prometheus::MetricType::Counter;
}

prometheus::ClientMetric &add_series(page *page, const metric *metric, const char *const *labels)
{
	auto [place, is_new] = page->places.try_emplace(metric, page->families.size());

	if (is_new)
		page->families.push_back({ metric->name, metric->help, type_of(metric), {} });

	auto &series = page->families[place->second].metric.emplace_back();

	for (; *labels; labels += 2)
		series.label.push_back({ labels[0], labels[1] });
	return series;
}

class Collector : public prometheus::Collectable
{
      public:
	explicit Collector(void (*filler)(page *)) : fill(filler)
	{
	}

	std::vector<prometheus::MetricFamily> Collect() const override
	{
		const std::lock_guard<std::mutex> alone(filling);
		page page;

		fill(&page);
		return std::move(page.families);
	}

      private:
	void (*fill)(page *);
	mutable std::mutex filling;
};

struct Endpoint {
	std::shared_ptr<Collector> collector;
	prometheus::Exposer exposer;
};

// Never destroyed: that waits for scrapers, and would lengthen the pause of a restart.
Endpoint *endpoint;
} // namespace

void page_add(page *page, const metric *metric, const char *const *labels, double value)
{
	auto &series = add_series(page, metric, labels);

	series.counter.value = series.gauge.value = value;
}

void page_add_histogram(page *page, const metric *metric, const char *const *labels,
			const double *bounds, const uint64_t *counts, size_t buckets, double sum)
{
	auto &histogram = add_series(page, metric, labels).histogram;

	histogram.sample_sum = sum;
	histogram.bucket.reserve(buckets);
	for (size_t i = 0; i < buckets; i++) {
		histogram.sample_count += counts[i];
		histogram.bucket.push_back({ histogram.sample_count, bounds[i] });
	}
}

int page_serve(const char *address, void (*fill)(page *))
{
	// A scraper that stalls keeps one thread, for so long.
	const std::vector<std::string> options{ "listening_ports",    address, "num_threads", "8",
						"request_timeout_ms", "3000" };

	try {
		endpoint = new Endpoint{ std::make_shared<Collector>(fill),
					 prometheus::Exposer(options) };
		endpoint->exposer.RegisterCollectable(endpoint->collector);
		return endpoint->exposer.GetListeningPorts().at(0);
	} catch (const std::exception &) {
		return -1;
	}
}
