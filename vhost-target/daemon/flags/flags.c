/* SPDX-License-Identifier: BSD-3-Clause */
#include "flags.h"

#include <ctype.h>
#include <err.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define MAX_IDLE_MS 3600000

long read_number(const char **text)
{
	char *end;

	*text += strspn(*text, " ");
	if (!isdigit((unsigned char)**text))
		return -1;

	long number = strtol(*text, &end, 10);

	*text = end + strspn(end, " ");
	return number;
}

cpu_set_t usable_cpus(void)
{
	cpu_set_t cpus;

	if (sched_getaffinity(0, sizeof(cpus), &cpus))
		err(EXIT_FAILURE, "sched_getaffinity");
	return cpus;
}

/* Isolated CPUs are not in our affinity, yet they are the best ones: only trying tells. */
static bool can_run_on(long cpu)
{
	cpu_set_t before = usable_cpus(), only;

	CPU_ZERO(&only);
	CPU_SET(cpu, &only);

	bool allowed = sched_setaffinity(0, sizeof(only), &only) == 0;

	sched_setaffinity(0, sizeof(before), &before);
	return allowed;
}

void parse_cores(const char *list, long limit, cpu_set_t *cores)
{
	const char *text = list;

	CPU_ZERO(cores);
	do {
		long first = read_number(&text), last = first;

		if (*text == '-') {
			text++;
			last = read_number(&text);
		}
		if (first < 0 || last < first || (*text && *text != ','))
			errx(EXIT_USAGE, "--cores: '%s' is not a list of CPUs like 2,4-5", list);

		for (long cpu = first; cpu <= last; cpu++) {
			if (cpu >= limit || !can_run_on(cpu))
				errx(EXIT_USAGE, "--cores: CPU %ld is not available", cpu);
			CPU_SET(cpu, cores);
		}
	} while (*text++);
}

unsigned int parse_idle_sleep(const char *time)
{
	const char *unit = time;
	long number = read_number(&unit);
	long scale = strcasecmp(unit, "s") == 0 ? 1000 : strcasecmp(unit, "ms") == 0;

	if (strcasecmp(time, "off") == 0)
		return 0;
	if (strcasecmp(time, "auto") == 0)
		return IDLE_SLEEP_AUTO;
	if (number < 1 || !scale || number > MAX_IDLE_MS / scale)
		errx(EXIT_USAGE, "--idle-sleep: '%s' is not auto, off, or a time from 1ms to 3600s",
		     time);
	return (unsigned int)(number * scale);
}

const char *check_directory(const char *flag, const char *path)
{
	if (!*path)
		errx(EXIT_USAGE, "%s: the path is empty", flag);
	return path;
}
