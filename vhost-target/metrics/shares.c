/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A guest may have taken over its share's server, so nothing in a record is trusted. It is copied,
 * not mapped: its writer could shorten it under us.
 */
#include "shares.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "share_record.h"
#include "traffic.h"

#define MAX_SHARES 1024
#define MAX_ENTRIES (16 * MAX_SHARES)

_Static_assert(SHARE_BUCKETS == PVFS_BUCKETS, "shares and volumes are in one histogram");

static const struct metric share_info = { METRIC_GAUGE, "pvfs_share_info",
					  "What a share's server serves. Always 1." };
static const struct metric share_nodes = { METRIC_GAUGE, "pvfs_share_nodes",
					   "Files and directories that the guest remembers." };
static const struct metric share_open_files = { METRIC_GAUGE, "pvfs_share_open_files",
						"Files and directories that the guest has open." };
static const struct metric share_waiting_locks = { METRIC_GAUGE, "pvfs_share_waiting_locks",
						   "Requests that wait for a lock on a file." };

static const char *const op_names[SHARE_OPS] = {
	[SHARE_OTHER] = "other", [SHARE_READ] = "read",	      [SHARE_WRITE] = "write",
	[SHARE_FLUSH] = "flush", [SHARE_LOOKUP] = "lookup",   [SHARE_GETATTR] = "getattr",
	[SHARE_OPEN] = "open",	 [SHARE_READDIR] = "readdir", [SHARE_CHANGE] = "change",
	[SHARE_LOCK] = "lock",
};

/* The bytes of the character at `text`, or 0 if it is a control character or not UTF-8. */
static size_t character_size(const unsigned char *text)
{
	static const uint32_t least[] = { [2] = 0xa0, [3] = 0x800, [4] = 0x10000 };

	if (*text < 0x80)
		return *text >= ' ' && *text != 0x7f;
	if (*text < 0xc0 || *text >= 0xf8)
		return 0;

	size_t size = 2 + (*text >= 0xe0) + (*text >= 0xf0);
	uint32_t code = *text & (0x7fU >> size);

	for (size_t i = 1; i < size; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (text[i] & 0x3f);
	}
	if (code < least[size] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
		return 0;
	return size;
}

/* One bad label would make Prometheus drop the whole page, and an empty one counts as none. */
static void make_label(char *text, size_t size)
{
	text[size - 1] = '\0';
	if (!*text)
		memcpy(text, "?", 2);
	while (*text) {
		size_t step = character_size((unsigned char *)text);

		if (!step)
			*text = '?';
		text += step ?: 1;
	}
}

static bool is_live(int fd)
{
	struct flock holder = { .l_type = F_RDLCK };
	struct stat status;

	return !fstat(fd, &status) && S_ISREG(status.st_mode) && !fcntl(fd, F_OFD_GETLK, &holder) &&
	       holder.l_type == F_WRLCK;
}

/* NULL unless it is a live server's, of our version. The caller frees it. */
static struct share_record *read_record(int folder, const char *name)
{
	const char *suffix = strrchr(name, '.');

	if (!suffix || strcmp(suffix, SHARE_RECORD_SUFFIX) != 0)
		return NULL;

	int fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

	if (fd < 0)
		return NULL;

	struct share_record *record = is_live(fd) ? calloc(1, sizeof(*record)) : NULL;
	bool known = record && pread(fd, record, sizeof(*record), 0) > 0 &&
		     record->version == SHARE_RECORD_VERSION;

	close(fd);
	if (!known) {
		free(record);
		return NULL;
	}
	make_label(record->vm, sizeof(record->vm));
	make_label(record->name, sizeof(record->name));
	make_label(record->path, sizeof(record->path));
	make_label(record->cache, sizeof(record->cache));
	make_label(record->release, sizeof(record->release));
	return record;
}

static size_t read_records(const char *run_dir, struct share_record *records[MAX_SHARES])
{
	char path[PATH_MAX];
	size_t count = 0;

	snprintf(path, sizeof(path), "%s/" SHARE_RECORDS, run_dir);

	DIR *listing = opendir(path);

	if (!listing)
		return 0;

	int folder = dirfd(listing);

	for (int seen = 0; folder >= 0 && seen < MAX_ENTRIES && count < MAX_SHARES; seen++) {
		const struct dirent *entry = readdir(listing);

		if (!entry)
			break;
		records[count] = read_record(folder, entry->d_name);
		count += records[count] != NULL;
	}
	closedir(listing);
	return count;
}

static int by_labels(const void *first, const void *second)
{
	const struct share_record *a = *(struct share_record *const *)first;
	const struct share_record *b = *(struct share_record *const *)second;

	return strcmp(a->vm, b->vm) ?: strcmp(a->name, b->name);
}

static void add_up(struct share_record *sum, const struct share_record *more)
{
	sum->connected |= more->connected;
	sum->kicks += more->kicks;
	sum->interrupts += more->interrupts;
	sum->errors += more->errors;
	sum->queue_faults += more->queue_faults;
	sum->in_flight += more->in_flight;
	sum->waiting_locks += more->waiting_locks;
	sum->nodes += more->nodes;
	sum->open_files += more->open_files;
	for (int op = 0; op < SHARE_OPS; op++) {
		sum->ops[op].bytes += more->ops[op].bytes;
		sum->ops[op].sum_ns += more->ops[op].sum_ns;
		for (int i = 0; i < SHARE_BUCKETS; i++)
			sum->ops[op].buckets[i] += more->ops[op].buckets[i];
	}
}

static void add_op(struct page *page, const struct share_record *record, const char *volume,
		   enum share_op op)
{
	const char *const *labels = LABELS("vm", record->vm, "volume", volume, "op", op_names[op]);
	const struct share_counts *counts = &record->ops[op];
	struct pvfs_distribution times = { .sum_ns = counts->sum_ns };
	bool moves_data = op == SHARE_READ || op == SHARE_WRITE;

	for (int i = 0; i < SHARE_BUCKETS; i++) {
		times.buckets[i] = counts->buckets[i];
		times.count += times.buckets[i];
	}
	page_add(page, &requests, labels, (double)times.count);
	if (moves_data)
		page_add(page, &request_bytes, labels, (double)counts->bytes);
	/* A histogram is 27 series. */
	if (moves_data || times.count)
		add_distribution(page, &request_duration, labels, &times);
}

static void add_share(struct page *page, const struct share_record *record)
{
	char volume[sizeof("share:") + sizeof(record->name)];
	const char *const *labels = LABELS("vm", record->vm, "volume", volume);

	snprintf(volume, sizeof(volume), "share:%s", record->name);
	page_add(page, &share_info,
		 LABELS("vm", record->vm, "volume", volume, "path", record->path, "cache",
			record->cache, "version", record->release),
		 1);
	for (enum share_op op = 0; op < SHARE_OPS; op++)
		add_op(page, record, volume, op);
	page_add(page, &volume_connected, labels, record->connected != 0);
	page_add(page, &requests_in_flight, labels, (double)record->in_flight);
	page_add(page, &request_errors, labels, (double)record->errors);
	page_add(page, &kicks, labels, (double)record->kicks);
	page_add(page, &interrupts, labels, (double)record->interrupts);
	page_add(page, &queue_faults, labels, (double)record->queue_faults);
	page_add(page, &share_nodes, labels, (double)record->nodes);
	page_add(page, &share_open_files, labels, (double)record->open_files);
	page_add(page, &share_waiting_locks, labels, (double)record->waiting_locks);
}

static bool has_volumes(const struct pvfs_inventory *inventory, const char *vm)
{
	for (unsigned int i = 0; inventory && i < inventory->vm_count; i++) {
		if (strcmp(inventory->vms[i].name, vm) == 0)
			return true;
	}
	return false;
}

void share_metrics(struct page *page, const char *run_dir, const struct pvfs_inventory *inventory)
{
	struct share_record *records[MAX_SHARES];
	size_t count = read_records(run_dir, records);

	qsort((void *)records, count, sizeof(struct share_record *), by_labels);
	for (size_t i = 0, next; i < count; i = next) {
		const char *vm = records[i]->vm;

		/* Servers with the same labels make one set of series. */
		for (next = i + 1; next < count && !by_labels(&records[i], &records[next]); next++)
			add_up(records[i], records[next]);
		add_share(page, records[i]);
		/* The dashboards and pvfsctl top find VMs by this. */
		if ((!i || strcmp(records[i - 1]->vm, vm) != 0) && !has_volumes(inventory, vm))
			page_add(page, &vm_info, LABELS("vm", vm, "priority", "none"), 1);
	}
	for (size_t i = 0; i < count; i++)
		free(records[i]);
}
