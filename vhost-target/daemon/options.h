/* SPDX-License-Identifier: BSD-3-Clause */
/* pvfsd's command line. */
#pragma once

#include <sched.h>
#include <stdbool.h>

struct options {
	const char *state_dir;
	const char *run_dir;
	const char *metrics; /* NULL unless given */
	bool no_metrics;
	cpu_set_t cores;
	int memory_mib;
	unsigned int idle_sleep_ms; /* as parse_idle_sleep() gives it */
};

/* Each kind of pvfsd has one flag that the other lacks. */
struct command_line {
	const char *usage, *own_flag;
	bool own_has_value;
	void (*take_own)(const char *value);
	bool can_adapt; /* it has --idle-sleep auto */
};

/* Exits with status 0 after --help or --version, and with 2 after naming a bad argument. */
void options_parse(const struct command_line *line, int argc, char **argv, struct options *options);
