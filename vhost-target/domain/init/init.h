/* SPDX-License-Identifier: BSD-3-Clause */
/* What a system's first process does, in the image. A failure is named, and ends the process. */
#pragma once

#define STATE_DIR "/var/lib/pvfs"
#define RUN_DIR "/run/pvfs"

/* system.c: mounts, modules, hugepages and the NVMe controllers. */
void system_start(void);
_Noreturn void system_power_off(void);

/* network.c: `address` is as in 10.0.0.2/24. `gateway` may be NULL. */
void network_start(const char *address, const char *gateway);

/* These are threads. relay.c joins the management port to the RPC socket. */
void *relay_run(void *unused);
/* button.c turns a press of the power button into SIGTERM. */
void *button_run(void *unused);
