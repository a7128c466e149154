/* SPDX-License-Identifier: BSD-3-Clause */
#include "log.h"

#include <stdatomic.h>

#define PERIOD_S 10
#define LINES_PER_PERIOD 100

void log_line(int level, const char *file, const int line, const char *function, const char *format,
	      va_list arguments)
{
	static _Atomic time_t period;
	static atomic_uint lines;
	time_t now = time(NULL) / PERIOD_S;
	char text[1024];

	if (atomic_exchange(&period, now) != now)
		lines = 0;

	unsigned int number = ++lines;

	if (number > LINES_PER_PERIOD)
		return;
	vsnprintf(text, sizeof(text), format, arguments);

	size_t length = strlen(text);

	while (length && text[length - 1] == '\n')
		length--;
	/* A peer chooses some of the words. */
	for (size_t i = 0; i < length; i++) {
		if (iscntrl((unsigned char)text[i]))
			text[i] = '?';
	}
	fprintf(stderr, "pvfsd: %s%.*s%s\n",
		level == SPDK_LOG_ERROR ? "error: " : (level == SPDK_LOG_WARN ? "warning: " : ""),
		(int)length, text,
		number == LINES_PER_PERIOD ? " (no more lines for up to 10 s)" : "");
}
