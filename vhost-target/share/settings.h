/* SPDX-License-Identifier: BSD-3-Clause */
/* Each of the options by its name, wherever it was written. A bad one ends the process. */
#pragma once

#include <stdbool.h>

struct setting {
	const char *name;
	const char *value; /* its name in the help, or NULL if it has none */
	const char *help;  /* or NULL, for an old name or one that is refused */
	void (*read)(const struct setting *setting, char *value);
	bool *flag;
};

/* It ends with one that has no name. */
extern const struct setting settings[];

/* `value` is kept, and may be cut up. */
void setting_apply(const char *name, char *value);

/* Lines of NAME or NAME=VALUE. */
void settings_load(const char *path);
