/* SPDX-License-Identifier: BSD-3-Clause */
/* The server's log. A guest can cause any number of lines, so they are rationed. */
#pragma once

#include <stdarg.h>

#include "options.h"

/* In each process, and before the sandbox, which has no /dev/log. */
void log_start(void);

void say(enum log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));
void say_listed(enum log_level level, const char *format, va_list arguments)
	__attribute__((format(printf, 2, 0)));

/* Says what failed and why, by errno, and ends the process. */
_Noreturn void give_up(const char *what);
