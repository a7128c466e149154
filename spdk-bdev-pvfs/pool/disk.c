/* SPDX-License-Identifier: BSD-3-Clause */
/* A pool's volumes and snapshots. Each change is one commit. */
#include "bounds.h"
#include "pool.h"
#include "spdk/string.h"
#include "spdk/util.h"

#define MIB (UINT64_C(1) << 20)

static struct disk_entry *table(const struct pool *pool)
{
	return (struct disk_entry *)pool->image.bytes;
}

static uint32_t table_rows(const struct pool *pool)
{
	return pool->image.header.table_pages * (IMAGE_PAGE / sizeof(struct disk_entry));
}

static uint64_t clusters_for(const struct pool *pool, uint64_t size)
{
	return spdk_divide_round_up(size, UINT64_C(1) << pool->cluster_shift);
}

uint64_t disk_clusters(const struct pool_disk *disk)
{
	return clusters_for(disk->pool, disk->entry->size);
}

uint64_t disk_allocated_bytes(const struct pool_disk *disk)
{
	return store_owned_clusters(disk->lvol) << disk->pool->cluster_shift;
}

/* Enters in the map the clusters that `lvol` owns. A snapshot's go only where there is none yet. */
static int map_clusters_of(struct pool_disk *disk, const struct spdk_lvol *lvol)
{
	struct store *store = &disk->pool->store;
	uint64_t end = disk_clusters(disk);
	_Atomic uint32_t *map = disk->map;

	for (uint64_t i = 0; (i = store_next_owned(store, lvol, i)) < end; i++) {
		if (lvol != disk->lvol && map[i])
			continue;

		uint32_t place = store_locate(store, lvol, i);

		if (place == 0 || place >= disk->pool->image.header.clusters)
			return -EUCLEAN;
		map[i] = place | (lvol == disk->lvol ? MAP_OWNED : 0);
	}
	return 0;
}

/* After a volume has gained or lost a snapshot. */
static int map_own_clusters(struct pool_disk *disk)
{
	disk->releases = disk->entry->thin && !store_parent(disk->lvol);
	return map_clusters_of(disk, disk->lvol);
}

static int build_map(struct pool_disk *disk)
{
	const struct spdk_lvol *ancestor = disk->lvol;

	disk->map = calloc(disk_clusters(disk), sizeof(uint32_t));
	int rc = disk->map ? map_own_clusters(disk) : -ENOMEM;

	for (int depth = 0; !rc && (ancestor = store_parent(ancestor)); depth++)
		rc = depth < POOL_MAX_DISKS ? map_clusters_of(disk, ancestor) : -EUCLEAN;
	return rc;
}

static void free_disk(struct pool_disk *disk)
{
	free((void *)disk->map);
	free(disk);
}

static int open_disk(struct pool *pool, struct disk_entry *entry, struct spdk_lvol *lvol,
		     struct pool_disk **opened)
{
	struct pool_disk *disk = calloc(1, sizeof(*disk));

	if (!disk)
		return -ENOMEM;
	disk->pool = pool;
	disk->entry = entry;
	disk->lvol = lvol;

	int rc = entry->kind == DISK_VOLUME ? build_map(disk) : 0;

	if (rc) {
		free_disk(disk);
		return rc;
	}
	TAILQ_INSERT_TAIL(&pool->disks, disk, link);
	*opened = disk;
	return 0;
}

static bool entry_is_sane(const struct pool *pool, const struct disk_entry *entry,
			  const struct spdk_lvol *lvol)
{
	return lvol && entry->kind <= DISK_SNAPSHOT && entry->size > 0 && entry->size % MIB == 0 &&
	       entry->size <= (uint64_t)POOL_MAX_CLUSTERS << pool->cluster_shift &&
	       clusters_for(pool, entry->size) <= store_clusters(lvol) &&
	       (entry->block_size == 512 || entry->block_size == 4096) &&
	       !entry->name[PVFS_NAME_MAX] && !entry->vm[PVFS_VM_NAME_MAX] &&
	       !entry->origin[PVFS_NAME_MAX];
}

int disks_load(struct pool *pool)
{
	struct pool_disk *disk;
	int rc = 0;

	for (uint32_t row = 0; row < table_rows(pool) && !rc; row++) {
		struct disk_entry *entry = &table(pool)[row];

		if (entry->kind == DISK_FREE)
			continue;

		struct spdk_lvol *lvol = store_find(&pool->store, &entry->uuid);

		rc = entry_is_sane(pool, entry, lvol) ? open_disk(pool, entry, lvol, &disk) :
							-EUCLEAN;
	}
	return rc;
}

void disks_free(struct pool *pool)
{
	struct pool_disk *disk, *next;

	TAILQ_FOREACH_SAFE(disk, &pool->disks, link, next)
		free_disk(disk);
	TAILQ_INIT(&pool->disks);
}

static int failed(const struct pool *pool, struct pvfs_error *error)
{
	return pvfs_fail(
		error, -EIO,
		"pool '%s' cannot write its metadata (%s): mend the drive, and restart pvfsd",
		pool->image.header.name, spdk_strerror(-pool->failure));
}

/*
 * Whether a disk of `old_size` (0 for a new one) may have `size`, with so many more clusters
 * promised. All is checked first, so that the store never has to stop halfway.
 */
static int check_room(const struct pool *pool, uint64_t old_size, uint64_t size, uint64_t promised,
		      struct pvfs_error *error)
{
	const char *name = pool->image.header.name;
	uint64_t available = pool_space_available(pool_space(pool));
	uint64_t pages = store_lvol_pages(1), disks = 0;
	const struct pool_disk *disk;

	if (pool->failure)
		return failed(pool, error);
	if (clusters_for(pool, size) > POOL_MAX_CLUSTERS)
		return pvfs_fail(error, -EFBIG, "a volume in pool '%s' has at most %lu MiB", name,
				 ((uint64_t)POOL_MAX_CLUSTERS << pool->cluster_shift) / MIB);
	if (promised > available >> pool->cluster_shift)
		return pvfs_fail(
			error, -ENOSPC,
			"pool '%s' has %lu MiB available, and this needs %lu MiB for a thick volume",
			name, available / MIB,
			spdk_divide_round_up(promised << pool->cluster_shift, MIB));

	TAILQ_FOREACH(disk, &pool->disks, link) {
		pages += store_lvol_pages(disk_clusters(disk));
		disks++;
	}
	if (!old_size && disks == table_rows(pool))
		return pvfs_fail(error, -ENOSPC,
				 "pool '%s' has its limit of %lu volumes and snapshots", name,
				 disks);
	pages += store_lvol_pages(clusters_for(pool, size)) -
		 (old_size ? store_lvol_pages(clusters_for(pool, old_size)) : 0);
	if (pages > pool_usable_pages(pool->image.header.clusters, table_rows(pool)))
		return pvfs_fail(
			error, -ENOSPC,
			"pool '%s' has no room to record so much: its volumes and snapshots may add up to about %d times its size",
			name, POOL_OVERCOMMIT);
	return 0;
}

/* Gives a new lvol its row, and commits both. `rc` is the result of making it. */
static struct pool_disk *record(struct pool *pool, struct disk_entry entry, struct spdk_lvol *lvol,
				int rc, struct pvfs_error *error)
{
	struct disk_entry *row = table(pool);
	struct pool_disk *disk = NULL;

	while (row->kind != DISK_FREE)
		row++;
	entry.created = (uint64_t)time(NULL);
	*row = entry;
	image_touch(&pool->image, row, sizeof(*row));

	if (pool_fail(pool, rc) || pool_commit(pool) ||
	    pool_fail(pool, open_disk(pool, row, lvol, &disk)))
		failed(pool, error);
	return disk;
}

struct pool_disk *disk_create(struct pool *pool, const struct disk_entry *entry,
			      struct pvfs_error *error)
{
	struct disk_entry volume = *entry;
	struct pool_disk *disk = NULL;
	struct spdk_lvol *lvol = NULL;

	volume.kind = DISK_VOLUME;
	fiber_lock(&pool->lock);
	if (!check_room(pool, 0, volume.size, volume.thin ? 0 : clusters_for(pool, volume.size),
			error)) {
		int rc = store_create(&pool->store, &volume.uuid, volume.size, &lvol);

		disk = record(pool, volume, lvol, rc, error);
	}
	fiber_unlock(&pool->lock);
	allocator_wake(pool);
	return disk;
}

static struct disk_entry derived(const struct pool_disk *from, struct disk_entry entry,
				 enum disk_kind kind)
{
	entry.kind = kind;
	entry.thin = true;
	entry.size = from->entry->size;
	entry.block_size = from->entry->block_size;
	memcpy(entry.origin, from->entry->name, sizeof(entry.origin));
	return entry;
}

struct pool_disk *disk_snapshot(struct pool_disk *from, const struct disk_entry *entry,
				struct pvfs_error *error)
{
	struct pool *pool = from->pool;
	struct pool_disk *disk = NULL;
	struct spdk_lvol *lvol = NULL;

	fiber_lock(&pool->lock);
	/* A thick volume gives up its clusters, and must be sure of getting new ones. */
	if (!check_room(pool, 0, from->entry->size,
			from->entry->thin ? 0 : store_owned_clusters(from->lvol), error)) {
		_Atomic uint32_t *map = from->map;

		/* From here, writes wait for the allocator, which waits for our lock. */
		from->releases = false;
		for (uint64_t i = 0; i < disk_clusters(from); i++) {
			if (map[i])
				map[i] &= ~MAP_OWNED;
		}
		pool_drain(pool);

		int rc = store_snapshot(from->lvol, &entry->uuid, &lvol);

		disk = record(pool, derived(from, *entry, DISK_SNAPSHOT), lvol, rc, error);
	}
	fiber_unlock(&pool->lock);
	return disk;
}

struct pool_disk *disk_clone(struct pool_disk *from, const struct disk_entry *entry,
			     struct pvfs_error *error)
{
	struct pool *pool = from->pool;
	struct pool_disk *disk = NULL;
	struct spdk_lvol *lvol = NULL;

	fiber_lock(&pool->lock);
	if (!check_room(pool, 0, from->entry->size, 0, error)) {
		int rc = store_clone(from->lvol, &entry->uuid, &lvol);

		disk = record(pool, derived(from, *entry, DISK_VOLUME), lvol, rc, error);
	}
	fiber_unlock(&pool->lock);
	return disk;
}

static int grow(struct pool_disk *disk, uint64_t size, struct pvfs_error *error)
{
	struct pool *pool = disk->pool;
	uint64_t old_size = disk->entry->size, before = clusters_for(pool, old_size),
		 after = clusters_for(pool, size);

	if (check_room(pool, old_size, size, disk->entry->thin ? 0 : after - before, error))
		return error->code;

	_Atomic uint32_t *old = disk->map, *new = calloc(after, sizeof(*new));

	if (!new)
		return pvfs_fail(error, -ENOMEM, "out of memory");
	memcpy((void *)new, (void *)old, before * sizeof(*new));
	disk->map = new;
	pool_drain(pool);
	free((void *)old);

	int rc = store_resize(&pool->store, disk->lvol, size);

	disk->entry->size = size;
	image_touch(&pool->image, disk->entry, sizeof(*disk->entry));
	if (pool_fail(pool, rc) || pool_commit(pool)) {
		disk->entry->size = old_size;
		return failed(pool, error);
	}
	return 0;
}

int disk_grow(struct pool_disk *disk, uint64_t size, struct pvfs_error *error)
{
	fiber_lock(&disk->pool->lock);
	int rc = grow(disk, size, error);

	fiber_unlock(&disk->pool->lock);
	allocator_wake(disk->pool);
	return rc;
}

int disk_publish(struct pool_disk *disk, const char *name, struct pvfs_error *error)
{
	struct pool *pool = disk->pool;

	fiber_lock(&pool->lock);
	struct disk_entry draft = *disk->entry;

	memset(disk->entry->name, 0, sizeof(disk->entry->name));
	snprintf(disk->entry->name, sizeof(disk->entry->name), "%s", name);
	disk->entry->draft = false;
	image_touch(&pool->image, disk->entry, sizeof(*disk->entry));

	int rc = pool_commit(pool) ? failed(pool, error) : 0;

	if (rc)
		*disk->entry = draft;
	fiber_unlock(&pool->lock);
	return rc;
}

/* A snapshot's clusters go to its one child, except those that the child has replaced. */
static int find_heir(const struct pool_disk *disk, struct pool_disk **heir,
		     struct pvfs_error *error)
{
	struct pool_disk *other;

	TAILQ_FOREACH(other, &disk->pool->disks, link) {
		if (disk->entry->kind != DISK_SNAPSHOT || store_parent(other->lvol) != disk->lvol)
			continue;
		if (*heir)
			return pvfs_fail(
				error, -EBUSY,
				"both '%s' and '%s' depend on snapshot '%s': delete one first",
				(*heir)->entry->name, other->entry->name, disk->entry->name);
		*heir = other;
	}
	return 0;
}

static int delete(struct pool_disk *disk, struct pvfs_error *error)
{
	struct pool *pool = disk->pool;
	struct pool_disk *heir = NULL;
	struct spdk_lvol *lvol = disk->lvol;

	if (pool->failure)
		return failed(pool, error);
	if (find_heir(disk, &heir, error))
		return error->code;

	uint64_t clusters = disk_clusters(disk);
	struct disk_entry entry = *disk->entry;

	/* A read may have begun on one of a snapshot's clusters before the child replaced it. */
	pool_drain(pool);
	TAILQ_REMOVE(&pool->disks, disk, link);
	disk->lvol = NULL;
	memset(disk->entry, 0, sizeof(*disk->entry));
	image_touch(&pool->image, disk->entry, sizeof(*disk->entry));

	if (pool_fail(pool, store_delete(lvol)) || pool_commit(pool)) {
		/* It may still be on the drive, and its map is still true. */
		*disk->entry = entry;
		TAILQ_INSERT_TAIL(&pool->disks, disk, link);
		return failed(pool, error);
	}
	if (heir && heir->map)
		pool_fail(pool, map_own_clusters(heir));
	if (disk->map)
		allocator_trim(pool, disk->map, clusters);
	free_disk(disk);
	return 0;
}

int disk_delete(struct pool_disk *disk, struct pvfs_error *error)
{
	struct pool *pool = disk->pool;

	fiber_lock(&pool->lock);
	int rc = delete (disk, error);

	fiber_unlock(&pool->lock);
	return rc;
}
