/* SPDX-License-Identifier: BSD-3-Clause */
#include "dma.h"

#include "spdk/likely.h"

/* A client's one reference to a file. */
struct dma_hold {
	struct ram_file *file;
	unsigned int regions;
	struct dma_hold *next;
};

/* Guards this list, and changes to each client's holds. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, dma_client) clients = LIST_HEAD_INITIALIZER(clients);

/* With the lock. A client's state is the worst of its files'. */
static void publish(const struct dma_client *client)
{
	enum pvfs_dma state = PVFS_DMA_NONE;

	for (const struct dma_hold *hold = client->holds; hold; hold = hold->next) {
		enum pvfs_dma of_file = hold->file->dma;

		state = spdk_max(state, of_file);
	}
	if (atomic_exchange(client->state, state) != state && state > PVFS_DMA_PINNING)
		client->log(client->log_context, "its data is copied, since %s: %s",
			    pvfs_dma_text(state)->cause, pvfs_dma_text(state)->fix);
}

static void publish_all(void)
{
	const struct dma_client *client;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(client, &clients, link)
		publish(client);
	pthread_mutex_unlock(&lock);
}

int dma_start(void)
{
	return ram_files_start(publish_all);
}

void dma_stop(void)
{
	ram_files_stop();
}

/* By the inode alone, or a client could have one file pinned many times by opening it anew. */
static struct dma_hold *find_hold(const struct dma_client *client, dev_t device, ino_t inode)
{
	struct dma_hold *hold = client->holds;

	while (hold && (hold->file->device != device || hold->file->inode != inode))
		hold = hold->next;
	return hold;
}

static struct dma_hold *add_hold(struct dma_client *client, const struct guest_region *region,
				 int fd, const struct stat *found)
{
	struct dma_hold *hold = calloc(1, sizeof(*hold));

	if (hold)
		hold->file = ram_file_get(fd, found, region->page_size, region->on_disk);
	if (!hold || !hold->file) {
		free(hold);
		return NULL;
	}
	pthread_mutex_lock(&lock);
	if (client->hold_count++ == 0)
		LIST_INSERT_HEAD(&clients, client, link);
	hold->next = client->holds;
	client->holds = hold;
	publish(client);
	pthread_mutex_unlock(&lock);
	return hold;
}

const char *dma_add_region(struct dma_client *client, struct guest_region *region, int fd)
{
	struct stat found;

	if (client->hold_count >= GUEST_MAX_REGIONS)
		dma_release_unused(client);
	if (fstat(fd, &found))
		return "a memory region's file cannot be examined";

	struct dma_hold *hold = find_hold(client, found.st_dev, found.st_ino);

	if (!hold)
		hold = add_hold(client, region, fd, &found);
	if (!hold)
		return "pvfsd is out of memory or descriptors";
	/* A region in a part that the file has gained since gets none, and so is copied. */
	if (region->file_offset + region->size <= hold->file->size) {
		hold->regions++;
		region->device_data = hold->file;
	}
	return NULL;
}

void dma_remove_region(struct dma_client *client, const struct guest_region *region)
{
	const struct ram_file *file = region->device_data;
	struct dma_hold *hold = file ? find_hold(client, file->device, file->inode) : NULL;

	if (hold)
		hold->regions--;
}

void dma_release_unused(struct dma_client *client)
{
	for (struct dma_hold **place = &client->holds, *hold; (hold = *place);) {
		if (hold->regions) {
			place = &hold->next;
			continue;
		}
		pthread_mutex_lock(&lock);
		*place = hold->next;
		if (--client->hold_count == 0)
			LIST_REMOVE(client, link);
		publish(client);
		pthread_mutex_unlock(&lock);
		ram_file_put(hold->file);
		free(hold);
	}
}

/* Where a buffer lies in the mapping that is pinned. */
static inline uint8_t *pinned_address(const struct guest_region *region, const void *buffer)
{
	const struct ram_file *file = region->device_data;

	return file->wire.start + region->file_offset + ((const uint8_t *)buffer - region->host);
}

struct ram_file *dma_begin(const struct guest_memory *memory, unsigned int reactor,
			   struct pvfs_io *io)
{
	const struct guest_region *region = guest_memory_region_of(memory, io->iov->iov_base, NULL);
	struct ram_file *file = region->device_data;

	if (!file || file->dma != PVFS_DMA_DIRECT || file->wire.tripped)
		return NULL;
	for (const struct iovec *iov = io->iov; iov < io->iov + io->iov_count; iov++) {
		region = guest_memory_region_of(memory, iov->iov_base, region);
		if (spdk_unlikely(region->device_data != file))
			return NULL;
		tripwire_touch(&file->wire, pinned_address(region, iov->iov_base), iov->iov_len);
	}
	if (spdk_unlikely(file->wire.tripped))
		return NULL;

	for (struct iovec *iov = io->iov; iov < io->iov + io->iov_count; iov++) {
		region = guest_memory_region_of(memory, iov->iov_base, region);
		iov->iov_base = pinned_address(region, iov->iov_base);
	}
	pvfs_count(&file->reactors[reactor].requests, 1);
	return file;
}
