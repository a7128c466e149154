/* SPDX-License-Identifier: BSD-3-Clause */
#include "log.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <syslog.h>
#include <time.h>
#include <unistd.h>

#define LINES_A_MINUTE 60

/* Not libc's syslog(), which would look for its socket and its time zone in the share. */
static int syslog_fd = -1;

void log_start(void)
{
	const struct sockaddr_un address = { AF_UNIX, _PATH_LOG };
	static bool has_warned;

	syslog_fd = -1;
	if (!options.syslog)
		return;

	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd >= 0 && connect(fd, (const struct sockaddr *)&address, sizeof(address)) == 0) {
		syslog_fd = fd;
		return;
	}
	if (!has_warned)
		say(LEVEL_WARN, "--syslog: " _PATH_LOG ": %s, so the log goes to standard error",
		    strerrordesc_np(errno));
	has_warned = true;
	if (fd >= 0)
		close(fd);
}

static bool is_within_ration(void)
{
	static _Atomic time_t minute;
	static atomic_uint lines;
	time_t now = time(NULL) / 60;

	if (atomic_exchange(&minute, now) != now)
		lines = 0;
	return lines++ < LINES_A_MINUTE;
}

void say_listed(enum log_level level, const char *format, va_list arguments)
{
	static const int priorities[] = { LOG_CRIT, LOG_ERR,   LOG_WARNING,
					  LOG_INFO, LOG_DEBUG, LOG_DEBUG };
	char text[1024];

	if (level > options.log_level || (level == LEVEL_WARN && !is_within_ration()))
		return;
	vsnprintf(text, sizeof(text), format, arguments);
	if (syslog_fd >= 0)
		dprintf(syslog_fd, "<%d>pvfs-share: %s", LOG_DAEMON | priorities[level], text);
	else
		dprintf(STDERR_FILENO, "pvfs-share: %s\n", text);
}

void say(enum log_level level, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	say_listed(level, format, arguments);
	va_end(arguments);
}

void give_up(const char *what)
{
	say(LEVEL_OFF, "%s: %s", what, strerrordesc_np(errno));
	_exit(1);
}
