/* SPDX-License-Identifier: BSD-3-Clause */
#include "pvfs/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

int pvfs_fail(struct pvfs_error *error, int code, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	int length = vsnprintf(error->text, sizeof(error->text), format, arguments);

	va_end(arguments);

	/* JSON has no room for half a character, so a cut text ends in ASCII. */
	if (length >= (int)sizeof(error->text)) {
		size_t end = sizeof(error->text) - 4;

		while (end > 0 && (error->text[end] & 0xc0) == 0x80)
			end--;
		memcpy(error->text + end, "...", 4);
	}
	return error->code = code;
}
