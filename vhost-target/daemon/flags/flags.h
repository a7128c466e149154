/* SPDX-License-Identifier: BSD-3-Clause */
/* The values of flags that pvfsd and pvfs-share both have. A bad one is named, and ends the
 * process. */
#pragma once

#include <limits.h>
#include <sched.h>

#define EXIT_USAGE 2
#define IDLE_SLEEP_AUTO UINT_MAX

/* Reads digits and the spaces around them. Returns -1 if there are none. */
long read_number(const char **text);

cpu_set_t usable_cpus(void);

/* Each must be below `limit`. */
void parse_cores(const char *list, long limit, cpu_set_t *cores);

/* In milliseconds, 0 for off, or IDLE_SLEEP_AUTO. */
unsigned int parse_idle_sleep(const char *time);

const char *check_directory(const char *flag, const char *path);
