/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Who a thread is, to the host's file systems.
 *
 * The guest's kernel checks permissions, by all of its user's groups, and a guest that did not
 * could as well claim to be root. So we keep our capabilities, and take a user's ids only to give
 * new files their owner.
 */
#pragma once

#include "decode.h"

/* Once the process has the capabilities that it will keep. */
void identity_start(void);

/* Until identity_leave(), which is due only after a success. */
int identity_enter(const struct message *message);
/* The same with one of the host's ids. If we may not take it, we stay who we are. */
void identity_enter_host_user(uint32_t uid);
void identity_leave(void);

/* Whether this thread's changes to files, from now on, leave their setuid and setgid bits alone. */
int identity_keep_setid(bool keep);
