/* SPDX-License-Identifier: BSD-3-Clause */
#include "secret.h"

#include "spdk/string.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Not with stdio, which would keep a copy. */
static int read_whole(struct secret *secret, int fd, const char *path, struct pvfs_error *error)
{
	struct stat status;

	if (fstat(fd, &status) || !S_ISREG(status.st_mode))
		return pvfs_fail(error, -EINVAL, "the key %s is not a regular file", path);
	if (status.st_mode & S_IROTH)
		return pvfs_fail(error, -EPERM, "every user can read the key %s: chmod o-r it",
				 path);

	ssize_t length = read(fd, secret->bytes, sizeof(secret->bytes));

	if (length < 0)
		return pvfs_fail(error, -errno, "cannot read the key %s: %s", path,
				 spdk_strerror(errno));
	secret->length = (size_t)length;
	return 0;
}

static void trim(struct secret *secret)
{
	static const char spaces[] = { ' ', '\t', '\r', '\n' };
	size_t mark = strlen(BYTE_ORDER_MARK);

	if (secret->length >= mark && memcmp(secret->bytes, BYTE_ORDER_MARK, mark) == 0) {
		secret->length -= mark;
		memmove(secret->bytes, secret->bytes + mark, secret->length);
	}
	while (secret->length && memchr(spaces, secret->bytes[secret->length - 1], sizeof(spaces)))
		secret->length--;
}

int secret_read(struct secret *secret, const char *file, const char *credential,
		struct pvfs_error *error)
{
	const char *credentials = getenv("CREDENTIALS_DIRECTORY");
	char path[PATH_MAX];

	if (file)
		snprintf(path, sizeof(path), "%s", file);
	else
		snprintf(path, sizeof(path), "%s/%s", credentials ?: "", credential);

	int fd = file || credentials ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;

	if (fd < 0 && !file)
		return pvfs_fail(
			error, -ENOKEY,
			"the key is missing: systemd has not given pvfsd the credential %s; put it in /etc/credstore.encrypted, and restart pvfsd",
			credential);
	if (fd < 0)
		return pvfs_fail(error, -ENOKEY, "cannot read the key %s: %s", path,
				 spdk_strerror(errno));

	int rc = read_whole(secret, fd, path, error);
	bool is_too_long = secret->length > SECRET_MOST_BYTES;

	close(fd);
	if (rc)
		return rc;
	trim(secret);
	if (is_too_long || secret->length < SECRET_LEAST_BYTES)
		return pvfs_fail(
			error, -EINVAL,
			"the key %s must have %d to %d bytes, as from: openssl rand -hex 32", path,
			SECRET_LEAST_BYTES, SECRET_MOST_BYTES);
	return 0;
}
