/* SPDX-License-Identifier: BSD-3-Clause */
#include "options.h"

#include <ctype.h>
#include <err.h>
#include <getopt.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "flags.h"
#include "spdk/config.h"
#include "spdk/version.h"

#define MIN_MEMORY_MIB 512
#define MAX_MEMORY_MIB (64 << 10)

static void default_cores(cpu_set_t *cores)
{
	cpu_set_t usable = usable_cpus();
	int cpu = SPDK_CONFIG_MAX_LCORES - 1;

	while (cpu > 0 && !CPU_ISSET(cpu, &usable))
		cpu--;
	CPU_ZERO(cores);
	CPU_SET(cpu, cores);
}

static int parse_memory(const char *size)
{
	const char *unit = size;
	long number = read_number(&unit);
	int letter = toupper((unsigned char)*unit);
	long scale = letter == 'G' ? 1024 : letter == 'M';

	if (number < 0 || !scale ||
	    (unit[1] && strcasecmp(unit + 1, "B") != 0 && strcasecmp(unit + 1, "iB") != 0))
		errx(EXIT_USAGE, "--memory: '%s' is not a size like 1536M or 4 GiB", size);
	if (number > MAX_MEMORY_MIB / scale || number * scale < MIN_MEMORY_MIB)
		errx(EXIT_USAGE, "--memory: '%s' is not between 512M and 64G", size);
	return (int)(number * scale);
}

static const char *check_address(const char *address)
{
	const char *colon = strrchr(address, ':');
	const char *rest = colon ? colon + 1 : "";
	long port = read_number(&rest);

	if (colon == address || port < 0 || port > UINT16_MAX || *rest || strpbrk(address, ", +") ||
	    strlen(address) > 255)
		errx(EXIT_USAGE, "--metrics: '%s' is not ADDR:PORT, like 127.0.0.1:9440", address);
	return address;
}

void options_parse(const struct command_line *line, int argc, char **argv, struct options *options)
{
	const struct option flags[] = {
		{ "state-dir", required_argument, NULL, 's' },
		{ "run-dir", required_argument, NULL, 'r' },
		{ "cores", required_argument, NULL, 'c' },
		{ "memory", required_argument, NULL, 'm' },
		{ "idle-sleep", required_argument, NULL, 'i' },
		{ "metrics", required_argument, NULL, 'M' },
		{ line->own_flag, line->own_has_value ? required_argument : no_argument, NULL,
		  'o' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'v' },
		{ 0 },
	};

	*options = (struct options){
		.state_dir = "/var/lib/pvfs",
		.run_dir = "/run/pvfs",
		.memory_mib = 2048,
	};
	default_cores(&options->cores);

	const char *idle_sleep = NULL;
	bool has_cores = false;

	for (int flag; (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;) {
		switch (flag) {
		case 's':
			options->state_dir = check_directory("--state-dir", optarg);
			break;
		case 'r':
			options->run_dir = check_directory("--run-dir", optarg);
			break;
		case 'c':
			parse_cores(optarg, SPDK_CONFIG_MAX_LCORES, &options->cores);
			has_cores = true;
			break;
		case 'm':
			options->memory_mib = parse_memory(optarg);
			break;
		case 'i':
			idle_sleep = optarg;
			break;
		case 'M':
			options->no_metrics = strcasecmp(optarg, "off") == 0;
			options->metrics = options->no_metrics ? NULL : check_address(optarg);
			break;
		case 'o':
			line->take_own(optarg);
			break;
		case 'h':
			fputs(line->usage, stdout);
			exit(EXIT_SUCCESS);
		case 'v':
			puts("pvfsd " PVFS_VERSION " on " SPDK_VERSION_STRING);
			exit(EXIT_SUCCESS);
		default:
			errx(EXIT_USAGE, "see --help");
		}
	}
	if (optind < argc)
		errx(EXIT_USAGE, "unexpected argument '%s': see --help", argv[optind]);
	options->idle_sleep_ms = parse_idle_sleep(idle_sleep				?:
							  line->can_adapt && !has_cores ? "auto" :
											  "off");
	if (options->idle_sleep_ms == IDLE_SLEEP_AUTO && !line->can_adapt)
		errx(EXIT_USAGE, "--idle-sleep: a storage domain needs off, or a time");
}
