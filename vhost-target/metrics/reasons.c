/* SPDX-License-Identifier: BSD-3-Clause */
#include "reasons.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define INSTANCE "/sys/kernel/tracing/instances/pvfs"
#define EVENT INSTANCE "/events/kvm/kvm_exit/"
#define TRIGGER "hist:keys=common_pid,isa,exit_reason:size=32768"
#define TABLE_ROWS 32768

/* The tracepoint's own numbers. */
#define ISA_VMX 1
#define VMX_BASIC_REASON 0xffff

struct row {
	unsigned long thread, isa, reason, exits;
};

struct reasons {
	char *format;	  /* the tracepoint's, which has the reasons' names */
	struct row *rows; /* by thread */
	size_t count;
};

static int append(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
	int rc = fd < 0 || write(fd, text, strlen(text)) < 0 ? -errno : 0;

	if (fd >= 0)
		close(fd);
	return rc;
}

static int read_text(const char *path, char **text)
{
	FILE *file = fopen(path, "re");
	size_t size = 0;

	*text = NULL;
	if (!file)
		return -errno;

	int rc = getdelim(text, &size, '\0', file) < 0 ? -ENODATA : 0;

	fclose(file);
	return rc;
}

/* KVM may be loaded after us. After a kill, the last daemon's counts go on. */
static int start(void)
{
	if (mkdir(INSTANCE, 0700) == 0)
		append(INSTANCE "/buffer_size_kb", "4");
	else if (errno != EEXIST)
		return -errno;
	return append(EVENT "trigger", TRIGGER);
}

void reasons_stop(void)
{
	rmdir(INSTANCE);
}

static unsigned long field(const char *line, const char *name)
{
	const char *found = strstr(line, name);

	return found ? strtoul(found + strlen(name), NULL, 10) : 0;
}

static int by_thread(const void *left, const void *right)
{
	const struct row *a = left, *b = right;

	return (a->thread > b->thread) - (a->thread < b->thread);
}

static int parse_rows(struct reasons *reasons, char *text)
{
	/* Threads that are gone have filled the table. To Prometheus, starting again is a reset. */
	if (field(text, "Dropped:"))
		return append(EVENT "trigger", TRIGGER ":clear");

	reasons->rows = calloc(TABLE_ROWS, sizeof(*reasons->rows));
	if (!reasons->rows)
		return -ENOMEM;
	for (const char *line; reasons->count < TABLE_ROWS && (line = strsep(&text, "\n"));) {
		if (*line == '{')
			reasons->rows[reasons->count++] =
				(struct row){ field(line, "common_pid:"), field(line, "isa:"),
					      field(line, "exit_reason:"),
					      field(line, "hitcount:") };
	}
	qsort(reasons->rows, reasons->count, sizeof(*reasons->rows), by_thread);
	return 0;
}

int reasons_read(struct reasons **out)
{
	struct reasons *reasons = calloc(1, sizeof(*reasons));
	char *text = NULL;
	int rc = reasons ? read_text(EVENT "hist", &text) : -ENOMEM;

	if (rc == -ENOENT || rc == -ENODATA)
		rc = start();
	else if (!rc)
		rc = read_text(EVENT "format", &reasons->format) ?: parse_rows(reasons, text);
	free(text);
	if (rc)
		reasons_free(reasons);
	*out = rc ? NULL : reasons;
	return rc;
}

void reasons_free(struct reasons *reasons)
{
	if (reasons) {
		free(reasons->format);
		free(reasons->rows);
		free(reasons);
	}
}

/* The format has a table for each ISA, of entries like { 0x040 + 14, "PF excp" }. */
static void name_reason(const char *format, const struct row *row, char *name, size_t size)
{
	unsigned long reason = row->isa == ISA_VMX ? row->reason & VMX_BASIC_REASON : row->reason;
	const char *table = strstr(format, "__print_symbolic");

	if (table && row->isa != ISA_VMX)
		table = strstr(table + 1, "__print_symbolic");
	snprintf(name, size, "%#lx", reason);

	for (const char *entry = table; entry && (entry = strchr(entry + 1, '{'));) {
		char *end;
		unsigned long value = strtoul(entry + 1, &end, 0);

		if (strncmp(end, " + ", 3) == 0)
			value += strtoul(end + 3, &end, 0);
		if (value == reason && strncmp(end, ", \"", 3) == 0) {
			snprintf(name, size, "%.*s", (int)strcspn(end + 3, "\""), end + 3);
			break;
		}
		if (strncmp(entry + strcspn(entry, "}"), "})", 2) == 0)
			break;
	}
	for (; *name; name++)
		*name = isalnum((unsigned char)*name) ? (char)tolower((unsigned char)*name) : '_';
}

static size_t add_thread(const struct reasons *reasons, unsigned long thread,
			 struct reason_count *counts, size_t count)
{
	const struct row *end = reasons->rows + reasons->count;
	const struct row *row = bsearch(&(struct row){ .thread = thread }, reasons->rows,
					reasons->count, sizeof(*row), by_thread);

	while (row && row > reasons->rows && row[-1].thread == thread)
		row--;
	for (; row && row < end && row->thread == thread && count < MAX_REASONS; row++) {
		size_t at = 0;

		counts[count].exits = 0;
		name_reason(reasons->format, row, counts[count].name, sizeof(counts->name));
		while (strcmp(counts[at].name, counts[count].name) != 0)
			at++;
		counts[at].exits += row->exits;
		count += at == count;
	}
	return count;
}

size_t reasons_of(const struct reasons *reasons, const pid_t *processes, size_t process_count,
		  struct reason_count *counts)
{
	size_t count = 0;

	for (size_t i = 0; i < process_count && reasons->count; i++) {
		char path[40];

		snprintf(path, sizeof(path), "/proc/%d/task", processes[i]);

		DIR *threads = opendir(path);

		for (const struct dirent *entry; threads && (entry = readdir(threads));)
			count = add_thread(reasons, strtoul(entry->d_name, NULL, 10), counts,
					   count);
		if (threads)
			closedir(threads);
	}
	return count;
}
