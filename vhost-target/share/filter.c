/* SPDX-License-Identifier: BSD-3-Clause */
/* The system calls that are left to the server. */
#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "file_events.h"
#include "log.h"
#include "sandbox.h"

#define CALL(name) SCMP_SYS(name)
#define NAMESPACES                                                                                 \
	(CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER |             \
	 CLONE_NEWPID | CLONE_NEWNET)

/* clang-format off */
static const int allowed[] = {
	/* Files */
	CALL(openat), CALL(close), CALL(dup), CALL(statx), CALL(fstat), CALL(fstatfs), CALL(lseek),
	CALL(name_to_handle_at), CALL(getdents64), CALL(readlink), CALL(readlinkat), CALL(mkdirat),
	CALL(mknodat), CALL(symlinkat), CALL(linkat), CALL(unlinkat), CALL(renameat), CALL(renameat2),
	CALL(chmod), CALL(fchownat), CALL(truncate), CALL(ftruncate), CALL(utimensat), CALL(flock),
	CALL(preadv2), CALL(pwritev2), CALL(fallocate), CALL(copy_file_range), CALL(fsync),
	CALL(fdatasync), CALL(syncfs), CALL(sync), CALL(io_uring_enter), CALL(faccessat2),
	CALL(getxattr), CALL(setxattr), CALL(listxattr), CALL(removexattr),
	CALL(setfsuid), CALL(setfsgid), CALL(setgroups), CALL(capset),
	CALL(fanotify_mark), CALL(dup3),
	/* The front end */
	CALL(accept4), CALL(getsockopt), CALL(recvmsg), CALL(sendmsg), CALL(sendto), CALL(shutdown),
	CALL(poll), CALL(ppoll), CALL(read), CALL(write), CALL(io_submit), CALL(io_getevents),
	/* Threads, memory and time */
	CALL(futex), CALL(sched_yield), CALL(set_robust_list), CALL(rseq), CALL(gettid), CALL(getpid),
	CALL(rt_sigaction), CALL(rt_sigprocmask), CALL(rt_sigreturn), CALL(restart_syscall),
	CALL(brk), CALL(munmap), CALL(mremap), CALL(madvise), CALL(clock_gettime), CALL(time),
	CALL(exit), CALL(exit_group),
#ifdef __SANITIZE_ADDRESS__
	CALL(sigaltstack), CALL(sched_getaffinity), CALL(prctl), CALL(open), CALL(ioctl),
#endif
};
/* clang-format on */

static int add_rules(scmp_filter_ctx filter)
{
	const struct {
		int call;
		struct scmp_arg_cmp condition;
	} limited[] = {
		{ CALL(clone),
		  SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD | NAMESPACES, CLONE_THREAD) },
		{ CALL(mmap), SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0) },
		{ CALL(mprotect), SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0) },
		{ CALL(fcntl), SCMP_A1(SCMP_CMP_EQ, F_OFD_SETLK) },
		{ CALL(fcntl), SCMP_A1(SCMP_CMP_EQ, F_OFD_GETLK) },
		{ CALL(fcntl), SCMP_A1(SCMP_CMP_EQ, F_SETLEASE) },
		{ CALL(fanotify_init), SCMP_A0(SCMP_CMP_EQ, FILE_EVENTS_GROUP_FLAGS) },
#ifndef __SANITIZE_ADDRESS__
		{ CALL(ioctl), SCMP_A1(SCMP_CMP_EQ, SIOCOUTQ) },
#endif
	};
	/* A filter cannot read clone3's flags. libc then uses clone. */
	int rc = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), CALL(clone3), 0);

	for (size_t i = 0; i < sizeof(allowed) / sizeof(*allowed) && !rc; i++)
		rc = seccomp_rule_add(filter, SCMP_ACT_ALLOW, allowed[i], 0);
	for (size_t i = 0; i < sizeof(limited) / sizeof(*limited) && !rc; i++)
		rc = seccomp_rule_add(filter, SCMP_ACT_ALLOW, limited[i].call, 1,
				      limited[i].condition);
	return rc;
}

void sandbox_filter_calls(void)
{
	const uint32_t actions[] = { [SECCOMP_KILL] = SCMP_ACT_KILL_PROCESS,
				     [SECCOMP_LOG] = SCMP_ACT_LOG,
				     [SECCOMP_TRAP] = SCMP_ACT_TRAP };

	if (options.seccomp == SECCOMP_NONE)
		return;

	scmp_filter_ctx filter = seccomp_init(actions[options.seccomp]);

	errno = !filter ? ENOMEM :
			  -(seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1) ?:
				    add_rules(filter)			       ?:
				    seccomp_load(filter));
	if (errno)
		give_up("the seccomp filter");
	seccomp_release(filter);
}
