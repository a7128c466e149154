/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A lease as an RBD image's exclusive lock. A holder that Ceph no longer hears from is blocklisted,
 * and then its lock is broken. Each lease has a new connection, so no host stays blocklisted.
 */
#include "rbd.h"
#include "spdk/string.h"

/* docs/formats.md describes it. */
#define NOTE_KEY "pvfs.holder"
#define NOTE_VERSION 1

#define EBLOCKLISTED ESHUTDOWN
#define MAX_WATCHERS 256
#define BLOCKLIST_FOR_S (365 * 24 * 3600)

/* The last pvfsd that held the lock. */
struct note {
	bool is_ours;
	uint64_t host_bits; /* or 0 */
	char owner[OWNER_BYTES];
};

struct errand {
	struct rbd_bdev *rbd;
	bool read_only;
	struct lease_claim claim;
	const struct lease *lease;
	unsigned int turn;
	struct pvfs_error error;
};

static int read_note(rbd_image_t image, struct note *note)
{
	char text[256], host[SPDK_UUID_STRING_LEN];
	struct spdk_uuid uuid;
	int rc = rbd_metadata_get(image, NOTE_KEY, text, &(size_t){ sizeof(text) });

	*note = (struct note){ 0 };
	if (rc == 0 &&
	    sscanf(text, SPDK_STRINGIFY(NOTE_VERSION) " %36s %127s", host, note->owner) == 2 &&
	    spdk_uuid_parse(&uuid, host) == 0) {
		note->is_ours = spdk_uuid_compare(&uuid, &lease_host) == 0;
		note->host_bits = lease_host_bits(&uuid);
	}
	return rc == -ENOENT ? 0 : rc;
}

static int write_note(const struct rbd_bdev *rbd)
{
	char text[256], host[SPDK_UUID_STRING_LEN];

	spdk_uuid_fmt_lower(host, sizeof(host), &lease_host);
	snprintf(text, sizeof(text), "%d %s %s", NOTE_VERSION, host, rbd->owner);
	return rbd_metadata_set(rbd->connection.image, NOTE_KEY, text);
}

/* It is empty if nobody has the lock. */
static int read_owner(rbd_image_t image, char *owner, size_t size)
{
	rbd_lock_mode_t mode;
	size_t count = 1;
	char *found;
	int rc = rbd_lock_get_owners(image, &mode, &found, &count);

	snprintf(owner, size, "%s", rc == 0 && count ? found : "");
	if (rc == 0)
		rbd_lock_get_owners_cleanup(&found, count);
	return rc == -ENOENT ? 0 : rc;
}

static int check_note(struct errand *errand, struct note *note)
{
	int rc = read_note(errand->rbd->connection.image, note);

	/* For a client that has left meanwhile, nobody must be ousted. */
	if (errand->lease->turn != errand->turn)
		return -ECANCELED;
	return !rc && !lease_may_follow(&errand->claim, note->host_bits) ? -ESTALE : rc;
}

/* -EBUSY while Ceph hears from that owner, or if it has let go meanwhile. */
static int check_silence(rbd_image_t image, const char *owner)
{
	rbd_image_watcher_t watchers[MAX_WATCHERS];
	size_t count = MAX_WATCHERS;
	char still[OWNER_BYTES];
	int rc = rbd_watchers_list(image, watchers, &count);

	if (rc)
		return rc;
	for (size_t i = 0; i < count; i++)
		rc = strcmp(watchers[i].addr, owner) == 0 ? -EBUSY : rc;
	rbd_watchers_list_cleanup(watchers, count);
	rc = rc ?: read_owner(image, still, sizeof(still));
	return !rc && strcmp(still, owner) != 0 ? -EBUSY : rc;
}

/*
 * librbd would blocklist for an hour, after which a host that was frozen could write again. In
 * Ceph 18 it fails if it is told another time, and an entry cannot be prolonged. So ours comes
 * first.
 */
static int oust(const struct connection *connection, const char *owner)
{
	char text[OWNER_BYTES + 128];
	const char *command = text;

	snprintf(text, sizeof(text),
		 "{\"prefix\": \"osd blocklist\", \"blocklistop\": \"add\", \"addr\": \"%s\", "
		 "\"expire\": %d.0}",
		 owner, BLOCKLIST_FOR_S);
	return rados_mon_command(connection->cluster, &command, 1, NULL, 0, NULL, NULL, NULL, NULL) ?:
		       rbd_lock_break(connection->image, RBD_LOCK_MODE_EXCLUSIVE, owner);
}

static int lock_image(struct errand *errand)
{
	struct rbd_bdev *rbd = errand->rbd;
	rbd_image_t image = rbd->connection.image;
	char owner[OWNER_BYTES];
	struct note note;
	int rc = read_owner(image, owner, sizeof(owner)) ?: check_note(errand, &note);

	if (!rc && *owner) {
		/* Ceph would wait half a minute for the pvfsd before us. */
		if (!note.is_ours || strcmp(note.owner, owner) != 0)
			rc = check_silence(image, owner);
		rc = rc ?: oust(&rbd->connection, owner);
	}
	rc = rc ?: rbd_lock_acquire(image, RBD_LOCK_MODE_EXCLUSIVE);
	/* Another host may have come and gone meanwhile. */
	rc = rc ?: check_note(errand, &note);
	rc = rc ?: read_owner(image, rbd->owner, sizeof(rbd->owner));
	return rc ?: write_note(rbd);
}

static int open_and_lock(void *argument)
{
	struct errand *errand = argument;
	struct pvfs_error *error = &errand->error;
	struct connection *connection = &errand->rbd->connection;

	if (!connection->image &&
	    connection_open(connection, &errand->rbd->address,
			    errand->read_only ? FOR_READING : FOR_WRITING, error))
		return -EAGAIN;
	if (spdk_uuid_compare(&connection->uuid, &errand->rbd->bdev.uuid))
		return pvfs_fail(error, -EXDEV, "another image has its name now");

	int rc = errand->read_only ? 0 : lock_image(errand);

	/* A holder that answers says that the image is read-only to us. */
	if (rc == -EROFS || rc == -EBUSY)
		return lease_is_elsewhere(error);
	rc = rc ?: rbd_get_size(connection->image, &connection->size);
	if (!rc)
		return 0;
	connection_close(connection);
	if (rc == -ESTALE)
		return lease_was_taken(error);
	return pvfs_fail(error, -EAGAIN, "cannot lock the image: %s", spdk_strerror(-rc));
}

static int look_at_lock(void *argument)
{
	struct errand *errand = argument;
	struct rbd_bdev *rbd = errand->rbd;
	char owner[OWNER_BYTES];

	if (errand->read_only)
		return 0;

	int rc = read_owner(rbd->connection.image, owner, sizeof(owner));

	/* After trouble with the link, librbd may let go of the lock and take it again. */
	if (rc == -EBLOCKLISTED || (!rc && *owner && strcmp(owner, rbd->owner) != 0))
		return lease_was_taken(&errand->error);
	rbd_get_size(rbd->connection.image, &rbd->connection.size);
	return 0;
}

/* That gives the lock back too. */
static int close_image(void *argument)
{
	connection_close(&((struct errand *)argument)->rbd->connection);
	return 0;
}

static int run_errand(struct lease *lease, int (*work)(void *), struct pvfs_error *error)
{
	struct rbd_bdev *rbd = spdk_bdev_desc_get_bdev(lease->desc)->ctxt;
	struct errand errand = { rbd, lease->read_only, lease->claim, lease, lease->turn, { 0 } };
	int rc = fiber_offload(work, &errand);

	/* Any other errand may outlast its claim within one turn. */
	if (work == open_and_lock && lease->turn == errand.turn)
		lease->claim.was_met = errand.claim.was_met;
	if (rc && !errand.error.code)
		return pvfs_fail(error, -EAGAIN, "cannot start a thread: %s", spdk_strerror(-rc));
	if (rc)
		*error = errand.error;
	else if (rbd->connection.size / rbd->bdev.blocklen > rbd->bdev.blockcnt)
		spdk_bdev_notify_blockcnt_change(&rbd->bdev,
						 rbd->connection.size / rbd->bdev.blocklen);
	return rc;
}

static int take(struct lease *lease, struct pvfs_error *error)
{
	return run_errand(lease, open_and_lock, error);
}

static int keep(struct lease *lease, struct pvfs_error *error)
{
	return run_errand(lease, look_at_lock, error) == -ESTALE ? -ESTALE : 0;
}

static void release(struct lease *lease)
{
	while (run_errand(lease, close_image, &(struct pvfs_error){ 0 }))
		waiter_wait_for(&(struct waiter){ 0 }, SPDK_SEC_TO_USEC);
}

const struct lease_ops rbd_lock_ops = { "rbd", NULL, take, keep, release };
