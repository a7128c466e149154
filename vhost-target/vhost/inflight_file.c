/* SPDX-License-Identifier: BSD-3-Clause */
#include "inflight_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "device.h"
#include "fault.h"

/* A guest may make its ring larger than QEMU's queue-size, up to this. */
#define QEMU_MAX_RING_SIZE 1024

static bool queue_count_is_valid(const struct vhost_inflight *shape)
{
	return shape->queues > 0 && shape->queues <= VHOST_MAX_QUEUES;
}

int inflight_file_create(struct vhost_inflight *shape)
{
	uint32_t ring_size = QEMU_MAX_RING_SIZE;

	if (!queue_count_is_valid(shape) || shape->ring_size > RING_MAX_SIZE)
		return -1;
	while (ring_size < shape->ring_size)
		ring_size *= 2;
	shape->offset = 0;
	shape->size = shape->queues * inflight_log_bytes(ring_size);

	int fd = memfd_create("pvfs-inflight", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd >= 0 && (ftruncate(fd, (off_t)shape->size) ||
			fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))) {
		close(fd);
		return -1;
	}
	return fd;
}

const char *inflight_file_map(struct inflight_file *file, const struct vhost_inflight *shape,
			      int fd)
{
	if (!queue_count_is_valid(shape) || shape->offset != 0 ||
	    shape->size % (shape->queues * sizeof(struct inflight_log)) ||
	    shape->size > shape->queues * inflight_log_bytes(RING_MAX_SIZE) ||
	    !fault_is_impossible(fd, shape->size))
		return "the in-flight log is not one that pvfs made: reset the guest's disk";

	void *mapping = mmap(NULL, shape->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (mapping == MAP_FAILED)
		return "the in-flight log cannot be mapped";
	inflight_file_unmap(file);
	*file = (struct inflight_file){ mapping, shape->size, shape->queues };
	return NULL;
}

void inflight_file_unmap(struct inflight_file *file)
{
	if (file->mapping)
		munmap(file->mapping, file->size);
	*file = (struct inflight_file){ 0 };
}

struct inflight_log *inflight_file_log(const struct inflight_file *file, unsigned int index,
				       uint32_t ring_size)
{
	size_t stride = file->size / file->queues;

	if (index >= file->queues || inflight_log_bytes(ring_size) > stride)
		return NULL;
	return (struct inflight_log *)(file->mapping + index * stride);
}

bool inflight_file_has_served(const struct inflight_file *file)
{
	for (unsigned int i = 0; i < file->queues; i++) {
		const struct inflight_log *log = inflight_file_log(file, i, 0);

		if (log && __atomic_load_n(&log->served, __ATOMIC_RELAXED))
			return true;
	}
	return false;
}
