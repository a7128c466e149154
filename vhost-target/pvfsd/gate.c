/* SPDX-License-Identifier: BSD-3-Clause */
#include "gate.h"

#include <poll.h>
#include <sys/acl.h>

#include "spdk/string.h"

#define ENFORCED " (enforce)"

static int set_access_list(const char *path, const struct pvfs_grant *grant)
{
	char text[80] = "u::rwx,g::r-x,o::---";

	if (grant->given)
		snprintf(text, sizeof(text), "u::rwx,u:%u:rw-,g::---,m::rw-,o::---", grant->uid);

	acl_t list = acl_from_text(text);
	int rc = !list || acl_set_file(path, ACL_TYPE_ACCESS, list) ? -errno : 0;

	if (list)
		acl_free(list);
	return rc;
}

int gate_set(struct gate *gate, const char *path, const struct pvfs_grant *grant,
	     struct pvfs_error *error)
{
	if (!grant->given && !gate->guarded)
		return 0;

	/* Held throughout, so that whoever the new list lets in meets the new grant. */
	pthread_mutex_lock(&gate->lock);
	int rc = set_access_list(path, grant);

	if (!rc) {
		gate->guarded = true;
		gate->grant = *grant;
	}
	pthread_mutex_unlock(&gate->lock);
	return rc ? pvfs_fail(error, rc, "cannot set the access list of %s: %s", path,
			      spdk_strerror(-rc)) :
		    0;
}

/* As "NAME (MODE)", or empty if it cannot be told. */
static void read_profile(int connection, pid_t process, char *profile, size_t size)
{
	struct pollfd ended = { .events = POLLIN };
	char path[64];

	*profile = '\0';
	if (getsockopt(connection, SOL_SOCKET, SO_PEERPIDFD, &ended.fd,
		       &(socklen_t){ sizeof(ended.fd) }))
		return;
	snprintf(path, sizeof(path), "/proc/%d/attr/apparmor/current", process);

	FILE *file = fopen(path, "re");

	/* If the client has ended, its number may be another process's by now. */
	if (!file || !fgets(profile, (int)size, file) || poll(&ended, 1, 0) != 0)
		*profile = '\0';
	profile[strcspn(profile, "\n")] = '\0';
	if (file)
		fclose(file);
	close(ended.fd);
}

bool gate_admits(struct gate *gate, int connection, struct pvfs_error *why_not)
{
	char profile[PVFS_PROFILE_MAX + sizeof(ENFORCED) + 1], wanted[sizeof(profile)];
	struct ucred peer = { .uid = (uid_t)-1 };

	pthread_mutex_lock(&gate->lock);
	struct pvfs_grant grant = gate->grant;
	bool guarded = gate->guarded;

	pthread_mutex_unlock(&gate->lock);
	getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
	if (!guarded || peer.uid == 0 || peer.uid == geteuid())
		return true;
	if (!grant.given || peer.uid != grant.uid)
		return !pvfs_fail(why_not, -EACCES, "its user %u is not allowed", peer.uid);
	if (!*grant.profile)
		return true;

	read_profile(connection, peer.pid, profile, sizeof(profile));
	snprintf(wanted, sizeof(wanted), "%s" ENFORCED, grant.profile);
	return strcmp(profile, wanted) == 0 ||
	       !pvfs_fail(why_not, -EACCES, "its AppArmor profile is '%s', not '%s'", profile,
			  wanted);
}
