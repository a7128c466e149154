/* SPDX-License-Identifier: BSD-3-Clause */
/* Telling a service manager that the volumes are back, so that it may start the VMs. */
#pragma once

/* Both are for the application thread. Without NOTIFY_SOCKET they do nothing. */
void notify_when_ready(void);
void notify_stop(void);
