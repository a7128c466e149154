/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

/* Linux's id of this boot, or "" if it cannot be read. For the application thread. */
const char *boot_id(void);
