/* SPDX-License-Identifier: BSD-3-Clause */
#include "sandbox.h"

#include <cap-ng.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/securebits.h>
#include <malloc.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "log.h"

#define NUMBER_BYTES 12

static bool has_user_namespace;

static int must(int result, const char *what)
{
	if (result < 0)
		give_up(what);
	return result;
}

static bool write_about(pid_t process, const char *file, const char *text)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", process, file);

	int fd = open(path, O_WRONLY | O_CLOEXEC);

	return fd >= 0 && write(fd, text, strlen(text)) >= 0 && close(fd) == 0;
}

/* Without privileges, only shadow's setuid programs can map more than one's own id. */
static bool map_by_helper(const char *program, pid_t process, char *lines)
{
	char *words[3 * MAX_ID_RANGES + 3] = { (char *)program }, target[NUMBER_BYTES];
	int count = 2, status;
	pid_t helper;

	snprintf(target, sizeof(target), "%d", process);
	words[1] = target;
	while (*lines)
		words[count++] = strsep(&lines, " \n");
	return posix_spawnp(&helper, program, NULL, NULL, words, environ) == 0 &&
	       waitpid(helper, &status, 0) == helper && status == 0;
}

static void map_ids(pid_t process, const struct id_ranges *given, uint32_t own, bool groups)
{
	const struct id_ranges itself = { 1, { { own, own, 1, ID_SHIFT } } };
	const struct id_ranges *list = given->count ? given : &itself;
	const char *file = groups ? "gid_map" : "uid_map";
	char lines[3 * NUMBER_BYTES * MAX_ID_RANGES], *end = lines;

	for (const struct id_range *range = list->ranges; range < list->ranges + list->count;
	     range++)
		end += sprintf(end, "%u %u %u\n", range->from, range->to, range->count);
	if (groups && geteuid() != 0 && list->count == 1 && list->ranges->count == 1)
		write_about(process, "setgroups", "deny");
	if (!write_about(process, file, lines) &&
	    !map_by_helper(groups ? "newgidmap" : "newuidmap", process, lines))
		errx(EXIT_FAILURE,
		     "--%cid-map was refused: it needs root, or new%cidmap and /etc/sub%cid", *file,
		     *file, *file);
}

/* Only a process that has stayed outside may write the maps. */
static void enter_user_namespace(void)
{
	pid_t self = getpid();
	int go[2], status;
	char byte;

	must(pipe2(go, O_CLOEXEC), "pipe");

	pid_t mapper = must(fork(), "fork");

	if (mapper == 0) {
		close(go[1]);
		if (read(go[0], &byte, 1) == 1) {
			map_ids(self, &options.uids.in_namespace, geteuid(), false);
			map_ids(self, &options.gids.in_namespace, getegid(), true);
		}
		_exit(EXIT_SUCCESS);
	}
	must(unshare(CLONE_NEWUSER), "cannot make a user namespace; see --sandbox");
	if (write(go[1], "", 1) != 1 || waitpid(mapper, &status, 0) != mapper || status)
		_exit(EXIT_FAILURE);
	close(go[0]);
	close(go[1]);
	has_user_namespace = true;
}

void sandbox_prepare(void)
{
	if (geteuid() == 0 && setgroups(0, NULL) && errno != EPERM)
		give_up("setgroups");
	if (options.sandbox != SANDBOX_NAMESPACE)
		return;
	if (geteuid() != 0 || options.uids.in_namespace.count || options.gids.in_namespace.count)
		enter_user_namespace();
	must(unshare(CLONE_NEWPID), "cannot make a PID namespace; see --sandbox");
}

/* Returns /proc/self/fd, as a mount of its own: nothing else of /proc is above it. */
static int pivot_to_share(void)
{
	struct mount_attr flags = { .attr_set = MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID |
						(options.read_only ? MOUNT_ATTR_RDONLY : 0) };
	unsigned int clone = OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC;

	must(unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS), "unshare");
	/* What the host mounts in the share later still comes to us. */
	must(mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL), "making our mounts our own");

	int descriptors = must(open_tree(AT_FDCWD, "/proc/self/fd", clone), "/proc/self/fd");
	int share = must(open_tree(AT_FDCWD, options.shared_dir, clone | AT_RECURSIVE),
			 options.shared_dir);

	must(mount_setattr(share, "", AT_EMPTY_PATH | AT_RECURSIVE, &flags, sizeof(flags)),
	     "mount_setattr");
	must(move_mount(share, "", AT_FDCWD, options.shared_dir,
			MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_SYMLINKS),
	     "move_mount");
	must(fchdir(share), options.shared_dir);
	must((int)syscall(SYS_pivot_root, ".", "."), "pivot_root");
	must(umount2(".", MNT_DETACH), "leaving the host's root");
	close(share);
	return descriptors;
}

static void drop_capabilities(void)
{
	uint64_t kept = 0;

	must(capng_get_caps_process(), "reading our capabilities");
	for (unsigned int capability = 0; capability < 64; capability++) {
		if (capng_have_capability(CAPNG_PERMITTED, capability) == 1)
			kept |= options.capabilities & UINT64_C(1) << capability;
	}

	bool may_bound = capng_have_capability(CAPNG_EFFECTIVE, CAP_SETPCAP) == 1;

	/* Or a thread would lose them while it has a user's id: see identity.h. */
	if (may_bound)
		must(prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP), "securebits");
	capng_clear(CAPNG_SELECT_ALL);
	for (unsigned int capability = 0; capability < 64; capability++) {
		if (kept >> capability & 1)
			capng_update(CAPNG_ADD, CAPNG_EFFECTIVE | CAPNG_PERMITTED, capability);
	}
	must(capng_apply(may_bound ? CAPNG_SELECT_BOTH : CAPNG_SELECT_CAPS),
	     "dropping capabilities");
}

int sandbox_enter(int *mounts)
{
	int place = O_PATH | O_DIRECTORY | O_CLOEXEC;
	int process = must(open("/proc/self", place), "/proc/self");
	int descriptors = options.sandbox == SANDBOX_NAMESPACE ?
				  pivot_to_share() :
				  must(open("/proc/self/fd", place), "/proc/self/fd");

	/* With more arenas, malloc() would read files in /proc and /sys, which are now the guest's.
	 */
	mallopt(M_ARENA_MAX, 1);
	if (options.sandbox == SANDBOX_CHROOT)
		must(chroot(options.shared_dir), "chroot");

	int root = must(open(options.sandbox == SANDBOX_NONE ? options.shared_dir : "/", place),
			options.shared_dir);

	*mounts = openat(process, "mounts", O_RDONLY | O_CLOEXEC);
	close(process);
	must(fchdir(descriptors), "/proc/self/fd");
	/* Where the namespace has a root, we are that. Otherwise we stay who we are. */
	if (has_user_namespace &&
	    ((setresgid(0, 0, 0) && errno != EINVAL) || (setresuid(0, 0, 0) && errno != EINVAL)))
		give_up("becoming the namespace's root");
	drop_capabilities();
	/* A core file would hold the guest's files. */
	must(prctl(PR_SET_DUMPABLE, 0), "prctl");
	umask(0);
	return root;
}
