/* SPDX-License-Identifier: BSD-3-Clause */
/* What pvfsd takes from the host before SPDK starts. A failure is named, and ends the process. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* For us and our group. Others may pass through a passable folder, but not list it. */
#define HOST_PRIVATE_DIRECTORY 0750
#define HOST_PASSABLE_DIRECTORY 0751

/*
 * Makes a folder with its parents, and gives the new ones that mode, whatever the umask is. Returns
 * its absolute path, which the caller frees.
 */
char *host_make_directory(const char *flag, const char *path, mode_t mode);

/* Holds a lock file in the folder until we exit, so that no second daemon uses it. */
void host_lock_directory(const char *flag, const char *path, const char *lock_name);

/* Removes the sockets that a killed daemon left in the folder. */
void host_remove_sockets(const char *path);

/*
 * Where we may take so many MiB of hugepages, or NULL. The text lasts until the next call. After a
 * kill it waits a moment for them: the old daemon's locks go before vfio lets go of its pages.
 */
const char *host_find_hugepages(int mib, bool after_kill);

/* Whether stderr goes to systemd's journal, as syslog does. */
bool host_stderr_is_journal(void);

/* Each queue takes three descriptors. */
void host_raise_descriptor_limit(void);
