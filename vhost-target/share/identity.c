/* SPDX-License-Identifier: BSD-3-Clause */
#include "identity.h"

#include <errno.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "options.h"

#define FSETID (1U << CAP_FSETID)

static struct __user_cap_data_struct capabilities[_LINUX_CAPABILITY_U32S_3];
static uid_t own_uid;
static gid_t own_gid;

/* A new thread takes after its maker, so it does not know. */
static _Thread_local enum { UNKNOWN, KEEPS, CLEARS } setid;
static _Thread_local bool has_uid, has_gid, has_group;

void identity_start(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };

	syscall(SYS_capget, &header, capabilities);
	own_uid = geteuid();
	own_gid = getegid();
}

int identity_keep_setid(bool keep)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct wanted[_LINUX_CAPABILITY_U32S_3];

	if (setid == (keep ? KEEPS : CLEARS) || !(capabilities[0].effective & FSETID))
		return 0;
	memcpy(wanted, capabilities, sizeof(wanted));
	wanted[0].effective &= keep ? ~0U : ~FSETID;
	if (syscall(SYS_capset, &header, wanted))
		return -errno;
	setid = keep ? KEEPS : CLEARS;
	return 0;
}

void identity_leave(void)
{
	if (has_uid) {
		setfsuid(own_uid);
		/* Where the sandbox could not forbid it, that has raised our capabilities. */
		setid = UNKNOWN;
	}
	if (has_gid)
		setfsgid(own_gid);
	if (has_group)
		syscall(SYS_setgroups, 0, NULL);
	has_uid = has_gid = has_group = false;
}

void identity_enter_host_user(uint32_t uid)
{
	has_uid = true;
	setfsuid(uid);
}

int identity_enter(const struct message *message)
{
	uint32_t uid, gid, group;

	if (!id_to_host(&options.uids, message->header.uid, &uid) ||
	    !id_to_host(&options.gids, message->header.gid, &gid))
		return -EPERM;

	/* A user may make a setgid file only for a group of theirs. Old guests do not see to that.
	 */
	int rc = identity_keep_setid(message->header.uid == 0 || message->has_group);

	if (rc)
		return rc;

	/* The guest's root is whoever we are. These two tell of a failure only when called again.
	 */
	has_uid = uid != 0 && uid != own_uid;
	has_gid = gid != 0 && gid != own_gid;
	if (has_uid)
		setfsuid(uid);
	if (has_gid)
		setfsgid(gid);
	if ((has_uid && (uid_t)setfsuid(uid) != uid) || (has_gid && (gid_t)setfsgid(gid) != gid)) {
		identity_leave();
		return -EPERM;
	}

	/* For an NFS server, which makes its own checks. libc's call would change every thread. */
	has_group = message->has_group && id_to_host(&options.gids, message->group, &group) &&
		    syscall(SYS_setgroups, 1, &group) == 0;
	return 0;
}
