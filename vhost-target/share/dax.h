/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * DAX. A request only notes what a chunk of the window should hold, and waits as one for a lock
 * does, so that its queue can drain. A thread of its own has the front end make it so.
 *
 * Any thread may call these, with a window or without.
 */
#pragma once

#include <stdbool.h>

#include "window.h"

/* Returns NULL, or what is wrong with the text. */
const char *dax_parse_size(const char *text, uint64_t *bytes);

/* The window, or NULL if the options ask for none. */
struct vhost_window *dax_init(void);
int dax_start(void);

/* Whether the front end has taken the window. */
bool dax_has_window(void);

/* These log, once, that it has not; and that a file has shrunk under its mapping. */
void dax_check_front_end(void);
void dax_check_files(void);

/* Does not wait for the front end. Returns whether that has emptied the window by now. */
bool dax_unmap_all(void);

/* The front end has emptied the window by itself. */
void dax_note_device_reset(void);
