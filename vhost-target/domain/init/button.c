/* SPDX-License-Identifier: BSD-3-Clause */
#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/input.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "init.h"

#define MAX_DEVICES 8

void *button_run(void *unused)
{
	struct pollfd devices[MAX_DEVICES];
	nfds_t count = 0;
	glob_t found;

	if (glob("/dev/input/event*", 0, NULL, &found)) {
		warnx("there is no power button: give the domain ACPI");
		return NULL;
	}
	for (; count < found.gl_pathc && count < MAX_DEVICES; count++)
		devices[count] =
			(struct pollfd){ .fd = open(found.gl_pathv[count], O_RDONLY | O_CLOEXEC),
					 .events = POLLIN };
	globfree(&found);

	while (poll(devices, count, -1) > 0) {
		for (nfds_t i = 0; i < count; i++) {
			struct input_event event;

			if (!devices[i].revents)
				continue;
			if (read(devices[i].fd, &event, sizeof(event)) != sizeof(event))
				devices[i].fd = -1;
			else if (event.type == EV_KEY && event.code == KEY_POWER && event.value)
				kill(getpid(), SIGTERM);
		}
	}
	return NULL;
}
