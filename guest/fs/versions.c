// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/*
 * The table in which the server records changes: see pvfs_fuse.h. We lend it, lend it again after
 * the VM was paused, and stop believing it if the server's heartbeat stops.
 */
#include <linux/mm.h>

#include "ring/poll.h"
#include "share.h"

/* Two of these are within the second that a time-out would allow. */
#define CHECK_MS 450
static_assert(CHECK_MS > 2 * PVFS_HEARTBEAT_MS);

static const struct pvfs_version unchanging;

static u32 table_size(const struct pvfs_versions *versions)
{
	return PAGE_SIZE << versions->order;
}

/* The other cache modes have a table only for its `has_events`. */
static bool wants_versions(const struct pvfs_share *share)
{
	return share->features & FUSE_AUTO_INVAL_DATA;
}

const struct pvfs_version *pvfs_version_of(const struct pvfs_share *share, u64 node)
{
	const struct pvfs_versions *versions = &share->versions;

	if (!pvfs_has_versions(share))
		return &unchanging;
	return &versions->table->nodes[pvfs_version_index(node, table_size(versions))];
}

bool pvfs_has_versions(const struct pvfs_share *share)
{
	return share->versions.table && wants_versions(share);
}

static struct pvfs_call *attaching_call(struct pvfs_share *share, gfp_t gfp)
{
	struct pvfs_versions *versions = &share->versions;
	struct pvfs_call *call = pvfs_call_alloc(share, PVFS_ATTACH_TABLE, 0,
						 sizeof(struct fuse_read_in), 0, 1, gfp);

	if (call) {
		pvfs_call_add_page(call, virt_to_page(versions->table), table_size(versions), 0);
		((struct fuse_read_in *)call->in)->size = call->data_size;
	}
	return call;
}

/* It does not wait for the reply, so that a stuck server cannot hold up an umount. */
static void attach_again(struct pvfs_share *share)
{
	struct pvfs_versions *versions = &share->versions;

	if (versions->attaching && refcount_read(&versions->attaching->references) > 1)
		return;
	if (versions->attaching)
		pvfs_call_put(versions->attaching);
	versions->attaching = attaching_call(share, GFP_NOIO | __GFP_NOWARN);
	if (!versions->attaching)
		return;
	refcount_inc(&versions->attaching->references);
	pvfs_call_post(versions->attaching);
	pvfs_poll_in_place();
}

static void check_table(struct work_struct *work)
{
	struct pvfs_share *share = container_of(work, struct pvfs_share, versions.check.work);
	struct pvfs_versions *versions = &share->versions;
	u64 heartbeat = READ_ONCE(versions->table->heartbeat);

	if (heartbeat == versions->heartbeat && wants_versions(share))
		WRITE_ONCE(versions->silence_tick, atomic64_read(&share->clock));
	versions->heartbeat = heartbeat;
	if (READ_ONCE(versions->table->all.status) == PVFS_DETACHED && !READ_ONCE(share->stopped))
		attach_again(share);
	queue_delayed_work(pvfs_workqueue, &versions->check, msecs_to_jiffies(CHECK_MS));
}

/* A smaller table only makes more files share a version. */
static bool alloc_table(struct pvfs_share *share)
{
	struct pvfs_versions *versions = &share->versions;

	for (int order = wants_versions(share) ? get_order(PVFS_MAX_TABLE_SIZE) : 0; order >= 0;
	     order--) {
		struct page *pages =
			alloc_pages(GFP_KERNEL | __GFP_ZERO | __GFP_NOWARN | __GFP_NORETRY, order);

		if (pages) {
			versions->table = page_address(pages);
			versions->order = order;
			return true;
		}
	}
	return false;
}

int pvfs_versions_start(struct pvfs_share *share)
{
	struct pvfs_versions *versions = &share->versions;

	versions->all = &unchanging;
	/* Where DMA is mapped or bounced, the table's address would end with the request. */
	if (!(share->features & PVFS_INIT_VERSIONS) ||
	    virtio_has_feature(share->device.vdev, VIRTIO_F_ACCESS_PLATFORM) || !alloc_table(share))
		return 0;
	INIT_DELAYED_WORK(&versions->check, check_table);

	struct pvfs_call *call __free(pvfs_call) = attaching_call(share, GFP_KERNEL);
	int err = call ? pvfs_call_run(call) : -ENOMEM;

	/* The server gives its usual lifetimes if it has refused. */
	if (err == -EINVAL) {
		pvfs_versions_free(share);
		return 0;
	}
	if (err < 0)
		return err;
	if (wants_versions(share))
		versions->all = &versions->table->all;
	queue_delayed_work(pvfs_workqueue, &versions->check, msecs_to_jiffies(CHECK_MS));
	return 0;
}

void pvfs_versions_stop(struct pvfs_share *share)
{
	struct pvfs_versions *versions = &share->versions;

	if (!versions->table)
		return;
	cancel_delayed_work_sync(&versions->check);
	if (versions->attaching)
		pvfs_call_put(versions->attaching);
	versions->attaching = NULL;
}

void pvfs_versions_free(struct pvfs_share *share)
{
	free_pages((unsigned long)share->versions.table, share->versions.order);
	share->versions.table = NULL;
}
