/* SPDX-License-Identifier: BSD-3-Clause */
/* pvfs-share's command line, which is virtiofsd's and a little more. */
#pragma once

#include <sched.h>
#include <stddef.h>

#include "id_map.h"
#include "xattr_map.h"

#define SHARE_MAX_TAG 36

/* NOLINTBEGIN(performance-enum-size): C11 cannot give them one */
enum cache_mode { CACHE_NEVER, CACHE_AUTO, CACHE_METADATA, CACHE_ALWAYS };
enum sandbox_mode { SANDBOX_NAMESPACE, SANDBOX_CHROOT, SANDBOX_NONE };
enum seccomp_mode { SECCOMP_KILL, SECCOMP_LOG, SECCOMP_TRAP, SECCOMP_NONE };
enum log_level { LEVEL_OFF, LEVEL_ERROR, LEVEL_WARN, LEVEL_INFO, LEVEL_DEBUG, LEVEL_TRACE };
/* NOLINTEND(performance-enum-size) */

struct options {
	const char *shared_dir;
	const char *socket_path, *socket_group; /* or NULL */
	int fd;					/* or -1 */
	const char *tag;			/* or NULL */

	enum cache_mode cache;
	bool read_only, writeback, xattr, posix_acl, readdirplus, submounts, killpriv;
	bool flock, posix_lock, allow_direct_io, preserve_noatime;
	bool privileged_files, privileged_files_given; /* see privileged_files.h */
	uint64_t dax_window;			       /* in bytes, or 0 */
	unsigned int max_watches;
	struct id_map uids, gids;
	struct xattr_map xattr_map;

	enum sandbox_mode sandbox;
	enum seccomp_mode seccomp;
	uint64_t capabilities;
	long descriptors; /* 0 leaves the limit alone, and -1 is the default */

	unsigned int threads; /* beside the one that polls */
	bool has_idle_sleep;
	unsigned int idle_sleep_ms; /* as parse_idle_sleep() gives it */
	cpu_set_t cores;	    /* empty for any */

	const char *run_dir; /* or NULL */
	const char *vm, *name;
	enum log_level log_level;
	bool syslog, check_only, has_config;
};

extern const char *const cache_names[];

/* Never changes after options_parse(). */
extern struct options options;

/* Exits with status 0 after a flag that only prints, and with 2 after naming a bad argument. */
void options_parse(int argc, char **argv);

static inline bool caches_data(void)
{
	return options.cache == CACHE_AUTO || options.cache == CACHE_ALWAYS;
}
