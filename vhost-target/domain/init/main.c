/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * pvfsd as the image's first and only process. The kernel hands it NAME=VALUE words of its command
 * line as the environment, and those after "--" as flags. If it ends, the kernel panics and
 * reboots.
 */
#include <err.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "domain.h"
#include "init.h"

/* Linux passes no more. */
#define MAX_ARGUMENTS 34

static void start_thread(void *(*run)(void *))
{
	pthread_attr_t attributes;
	pthread_t thread;
	sigset_t all;

	sigfillset(&all);
	pthread_attr_init(&attributes);
	pthread_attr_setsigmask_np(&attributes, &all);
	if (pthread_create(&thread, &attributes, run, NULL))
		errx(EXIT_FAILURE, "cannot start a thread");
	pthread_attr_destroy(&attributes);
}

/* Or the last message would be lost in the panic. */
static void drain_console(void)
{
	tcdrain(STDERR_FILENO);
}

int main(int argc, char **argv)
{
	static char name[] = "pvfsd", listen[] = "--listen=0.0.0.0:4420",
		    metrics[] = "--metrics=0.0.0.0:9440";
	char *arguments[MAX_ARGUMENTS + 3] = { name, listen, metrics };
	int count = 3;

	program_invocation_short_name = name;
	if (getpid() != 1)
		errx(EXIT_FAILURE, "this one runs only as a storage domain's first process");
	atexit(drain_console);
	for (int i = 1; i < argc && i < MAX_ARGUMENTS; i++)
		arguments[count++] = argv[i];

	system_start();
	network_start(getenv("pvfs_address"), getenv("pvfs_gateway"));
	start_thread(relay_run);
	start_thread(button_run);

	int status = domain_run(count, arguments);

	if (status == EXIT_SUCCESS)
		system_power_off();
	return status;
}
