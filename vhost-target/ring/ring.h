/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The device's side of a split virtqueue (virtio 1.2, section 2.7), polled.
 *
 * One thread at a time owns a ring. The guest may change any shared byte at any moment, so each
 * is read once, and only the copy is checked and used.
 */
#pragma once

#include <linux/virtio_ring.h>
#include <sys/uio.h>

#include "guest_memory.h"
#include "inflight.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "rings are read as they lie");

#define RING_MAX_SIZE 32768

/* The longest chain that is followed. It bounds the work that one request can cause. */
#define RING_MAX_DESCRIPTORS 1024

#define RING_FEATURES (UINT64_C(1) << VIRTIO_RING_F_INDIRECT_DESC)
/* For a device to offer, unless it migrates: our index is not in the dirty log. */
#define RING_F_EVENT_INDICES (UINT64_C(1) << VIRTIO_RING_F_EVENT_IDX)

/* Where a ring lies, in the front end's addresses. */
struct ring_layout {
	uint64_t desc, avail, used;
	uint32_t size;
	bool event_indices; /* one follows each ring's entries, and stands for its flag */
};

struct ring {
	struct vring_avail *avail;
	uint16_t next_avail;
	uint16_t known_avail; /* the guest's index, as last read */
	uint16_t next_used;
	uint16_t published_used;
	uint16_t mask;
	bool has_published, event_indices;
	/* Why the ring is no longer served, or NULL. Requests taken earlier still complete. */
	const char *fault;

	struct inflight_log *log; /* or NULL */
	uint32_t to_replay;	  /* marked requests that an earlier server took, and we have not */
	uint32_t replay_from;	  /* their heads are no lower than this */

	const struct vring_desc *desc;
	struct vring_used *used;
	const struct guest_memory *memory;
	const struct guest_region *recent; /* most buffers lie where the last one did */
	/* The last request's descriptor, indirect table and first buffer. For prefetching only. */
	const void *last_lines[3];
};

/* A request's buffers: `readable` of them for us to read, and then `writable` to write. */
struct ring_chain {
	struct iovec *iov;
	unsigned int capacity;
	unsigned int readable, writable;
	uint64_t readable_bytes, writable_bytes;
	/* The chain's last byte if we may write it, else NULL. Valid whatever the result. */
	uint8_t *last_byte;
};

enum ring_walk_result {
	RING_CHAIN_OK,
	RING_CHAIN_TOO_LONG, /* it has more buffers than `capacity` */
	RING_CHAIN_INVALID,  /* a buffer is outside the guest's RAM, or out of order */
	RING_CHAIN_BROKEN,   /* it has no end that we can find; the ring's `fault` is set */
};

static inline bool ring_size_is_valid(uint32_t size)
{
	return size > 0 && size <= RING_MAX_SIZE && (size & (size - 1)) == 0;
}

/*
 * Binds the ring to guest memory and asks the guest not to kick. `next_avail` is the caller's to
 * set, unless there is a `log`. If that has requests in flight, they are served again first, so
 * nothing that an earlier server started may still be able to land. Returns NULL, or the reason why
 * the ring is unusable.
 */
const char *ring_attach(struct ring *ring, const struct guest_memory *memory,
			const struct ring_layout *layout, struct inflight_log *log);

void ring_want_kicks(const struct ring *ring, bool wanted);

/* All that is needed to notice the next request on a ring that has none waiting. */
struct ring_watch {
	const uint16_t *index;
	uint16_t taken;
};

static inline struct ring_watch ring_watch(const struct ring *ring)
{
	/* A ring with a fault is never served again, so its watch is on what cannot change. */
	return (struct ring_watch){ ring->fault ? &ring->next_avail : &ring->avail->idx,
				    ring->next_avail };
}

static inline bool ring_watch_fired(const struct ring_watch *watch)
{
	return __atomic_load_n(watch->index, __ATOMIC_RELAXED) != watch->taken;
}

/* Stops serving the ring. */
void ring_fail(struct ring *ring, const char *why);

/* Gives the heads of up to `max` waiting requests, and starts fetching them into the cache. */
unsigned int ring_peek(struct ring *ring, uint16_t *heads, unsigned int max);

/* Reads the chain at `head` into `chain`, whose `iov` and `capacity` the caller has set. */
enum ring_walk_result ring_walk(struct ring *ring, uint16_t head, struct ring_chain *chain);

/* Accepts the first request that ring_peek() gave, which must then be completed once. */
static inline void ring_take(struct ring *ring, uint16_t head)
{
	if (__builtin_expect(ring->to_replay, 0)) {
		ring->to_replay--;
		ring->replay_from = head + 1U;
		return;
	}
	ring->next_avail++;
	/* Release: marks are made in the ring's order, so their number tells how far we had come.
	 */
	if (ring->log)
		__atomic_store_n(&ring->log->marks[head], 1, __ATOMIC_RELEASE);
}

/* Records a completion. The guest sees it after ring_publish(). */
static inline void ring_complete(struct ring *ring, uint16_t head, uint32_t written)
{
	ring->used->ring[ring->next_used++ & ring->mask] =
		(struct vring_used_elem){ .id = head, .len = written };
}

static inline uint16_t ring_unpublished(const struct ring *ring)
{
	return (uint16_t)(ring->next_used - ring->published_used);
}

/* Shows the recorded completions to the guest. Returns whether it wants an interrupt. */
bool ring_publish(struct ring *ring);

/* Copies the first `size` readable bytes out, and drops them from the chain. False if too few. */
bool ring_chain_pull(struct ring_chain *chain, void *out, size_t size);

/* Copies up to `size` bytes to the start of the writable buffers. Returns how many fitted. */
size_t ring_chain_fill(const struct ring_chain *chain, const void *data, size_t size);

/* Drops the last writable byte, which must exist, from the chain. */
void ring_chain_drop_last_byte(struct ring_chain *chain);
