// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* A directory's cached entries. They are freed with its inode, which memory pressure evicts. */
#include "node.h"

/* About 400,000 names. A larger directory is read from the server each time. */
#define MAX_LISTING_SIZE SZ_16M
#define FIRST_ROOM 512

struct pvfs_listing *pvfs_listing_alloc(u64 tick)
{
	struct pvfs_listing *listing = kzalloc(sizeof(*listing), GFP_KERNEL_ACCOUNT);

	if (listing) {
		refcount_set(&listing->references, 1);
		listing->tick = tick;
	}
	return listing;
}

void pvfs_listing_put(struct pvfs_listing *listing)
{
	if (!listing || !refcount_dec_and_test(&listing->references))
		return;
	kvfree(listing->entries);
	kfree(listing);
}

bool pvfs_listing_append(struct pvfs_listing *listing, const struct fuse_dirent *dirent)
{
	size_t size = FUSE_DIRENT_SIZE(dirent);

	static_assert(FIRST_ROOM >= FUSE_DIRENT_ALIGN(FUSE_NAME_OFFSET + NAME_MAX));
	if (listing->size + size > listing->room) {
		size_t room = 2 * listing->room ?: FIRST_ROOM;
		void *entries = room <= MAX_LISTING_SIZE ?
					kvrealloc(listing->entries, room,
						  GFP_KERNEL_ACCOUNT | __GFP_NOWARN) :
					NULL;

		if (!entries)
			return false;
		listing->entries = entries;
		listing->room = room;
	}
	memcpy(listing->entries + listing->size, dirent, size);
	listing->size += size;
	return true;
}

/* The version shows our own changes too, but only a moment later. */
static bool stands(struct inode *directory, const struct pvfs_listing *listing)
{
	const struct pvfs_node *node = pvfs_node_of(directory);

	return listing->tick > READ_ONCE(node->data_tick) &&
	       pvfs_stands(pvfs_share_of(directory), listing->tick, &node->version->content);
}

void pvfs_listing_keep(struct inode *directory, struct pvfs_listing *listing)
{
	spin_lock(&directory->i_lock);
	if (stands(directory, listing))
		swap(pvfs_node_of(directory)->listing, listing);
	spin_unlock(&directory->i_lock);
	pvfs_listing_put(listing);
}

struct pvfs_listing *pvfs_listing_get(struct inode *directory)
{
	struct pvfs_node *node = pvfs_node_of(directory);
	struct pvfs_listing *listing = NULL, *stale = NULL;

	spin_lock(&directory->i_lock);
	if (node->listing && stands(directory, node->listing)) {
		listing = node->listing;
		refcount_inc(&listing->references);
	} else {
		swap(node->listing, stale);
	}
	spin_unlock(&directory->i_lock);
	pvfs_listing_put(stale);
	return listing;
}
