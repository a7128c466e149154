/* SPDX-License-Identifier: BSD-3-Clause */
#include "ring.h"

#include <stdatomic.h>
#include <string.h>

#define LOAD(field) __atomic_load_n(&(field), __ATOMIC_RELAXED)

/* An event index cannot say "never". Ours stays at least a quarter of a lap ahead of the guest's.
 */
#define QUARTER_BITS 0xc000
#define HALF_A_LAP 0x8000

static const char memory_lost[] =
	"the guest's RAM has vanished: its file shrank, or hugepages ran out";

void ring_fail(struct ring *ring, const char *why)
{
	/* Zeros take the place of lost memory, and look like any other fault. */
	ring->fault = guest_memory_is_lost(ring->memory) ? memory_lost : why;
}

static size_t used_bytes(size_t size)
{
	return sizeof(struct vring_used) + size * sizeof(vring_used_elem_t);
}

void ring_want_kicks(const struct ring *ring, bool wanted)
{
	if (ring->event_indices) {
		uint16_t index =
			wanted ? ring->next_avail : (ring->known_avail & QUARTER_BITS) ^ HALF_A_LAP;

		__atomic_store_n((uint16_t *)&ring->used->ring[ring->mask + 1], index,
				 __ATOMIC_RELAXED);
		return;
	}

	/* The other bits are the server's mark. */
	uint16_t mark = LOAD(ring->used->flags) & ~VRING_USED_F_NO_NOTIFY;

	__atomic_store_n(&ring->used->flags, mark | (wanted ? 0 : VRING_USED_F_NO_NOTIFY),
			 __ATOMIC_RELAXED);
}

/* Clears the marks of the completions from `first` up to the published index. */
static void clear_marks(const struct ring *ring, uint16_t first)
{
	struct inflight_log *log = ring->log;

	/* Release: a crash may come between any two stores, and must find them in this order. */
	for (uint16_t i = first; i != ring->published_used; i++) {
		uint32_t head = LOAD(ring->used->ring[i & ring->mask].id);

		__atomic_store_n(&log->marks[head & ring->mask], 0, __ATOMIC_RELEASE);
	}
	__atomic_store_n(&log->used_index, ring->published_used, __ATOMIC_RELEASE);
}

static const char *recover(struct ring *ring)
{
	struct inflight_log *log = ring->log;
	uint32_t version = LOAD(log->version);

	if (version != 0 && version != INFLIGHT_VERSION)
		return "its in-flight log is from a newer pvfs, or from another program";

	ring->has_published |= version != 0;

	/* The last server may have died between publishing a batch and clearing its marks. */
	clear_marks(ring, version ? LOAD(log->used_index) : ring->published_used);
	__atomic_store_n(&log->version, INFLIGHT_VERSION, __ATOMIC_RELEASE);

	for (uint32_t head = 0; head <= ring->mask; head++)
		ring->to_replay += LOAD(log->marks[head]) != 0;
	/*
	 * Every request that was taken is either used or marked. The front end's base is only a
	 * guess after a crash: QEMU gives the used index, and Cloud Hypervisor the available one.
	 */
	ring->next_avail = (uint16_t)(ring->next_used + ring->to_replay);
	return NULL;
}

const char *ring_attach(struct ring *ring, const struct guest_memory *memory,
			const struct ring_layout *layout, struct inflight_log *log)
{
	uint64_t size = layout->size, event = layout->event_indices ? sizeof(uint16_t) : 0;

	if (!ring_size_is_valid(layout->size))
		return "it has no valid size";

	void *desc = guest_memory_from_user(memory, layout->desc, size * sizeof(struct vring_desc));
	void *avail = guest_memory_from_user(memory, layout->avail,
					     sizeof(struct vring_avail) + size * sizeof(uint16_t) +
						     event);
	void *used = guest_memory_from_user(memory, layout->used, used_bytes(size) + event);

	if (!desc || !avail || !used)
		return "it is not in shared memory: back all of the guest's RAM with "
		       "memory-backend-memfd,share=on (in libvirt, <access mode='shared'/>)";
	if ((uintptr_t)desc % VRING_DESC_ALIGN_SIZE || (uintptr_t)avail % VRING_AVAIL_ALIGN_SIZE ||
	    (uintptr_t)used % VRING_USED_ALIGN_SIZE)
		return "it is misaligned";

	ring->desc = desc;
	ring->avail = avail;
	ring->used = used;
	ring->mask = (uint16_t)(size - 1);
	ring->memory = memory;
	ring->recent = &memory->regions[0];
	ring->next_used = ring->published_used = LOAD(ring->used->idx);
	ring->event_indices = layout->event_indices;
	ring->log = log;
	ring->to_replay = ring->replay_from = 0;
	if (guest_memory_is_lost(memory))
		return memory_lost;

	const char *why = log ? recover(ring) : NULL;

	ring->known_avail = ring->next_avail;
	ring_want_kicks(ring, false);
	return why;
}

/* Our address for a guest's, or NULL. `*room` gets the bytes left in its region. */
static inline uint8_t *translate(struct ring *ring, uint64_t addr, uint64_t *room)
{
	const struct guest_region *region = ring->recent;

	if (__builtin_expect(addr - region->guest_addr >= region->size, 0)) {
		region = guest_memory_find(ring->memory, addr);
		if (!region)
			return NULL;
		ring->recent = region;
	}
	*room = region->size - (addr - region->guest_addr);
	return region->host + (addr - region->guest_addr);
}

/*
 * Each line of a request was last written by another core. Asking for a whole batch's lines, level
 * by level, overlaps those misses. What is read here is only a hint: ring_walk() reads it again.
 */
static void prefetch_batch(struct ring *ring, const uint16_t *heads, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		__builtin_prefetch(&ring->desc[heads[i] & ring->mask]);

	for (unsigned int i = 0; i < count; i++) {
		const struct vring_desc *desc = &ring->desc[heads[i] & ring->mask];
		uint64_t room;

		__builtin_prefetch(translate(ring, LOAD(desc->addr), &room));
	}
}

/*
 * A lone request is a chain of misses, each waiting for the last. But drivers reuse what they have
 * just freed, so it mostly lies where the previous one did, and those lines can be fetched at once.
 */
static inline void prefetch_like_last(const struct ring *ring)
{
	for (size_t i = 0; i < sizeof(ring->last_lines) / sizeof(*ring->last_lines); i++)
		__builtin_prefetch(ring->last_lines[i]);
	__builtin_prefetch(&ring->used->ring[ring->next_used & ring->mask], 1);
}

/* Requests in flight together have no order among them, so any order will do again. */
static unsigned int peek_replay(struct ring *ring, uint16_t *heads, unsigned int max)
{
	unsigned int count = 0;

	if (max > ring->to_replay)
		max = ring->to_replay;
	for (uint32_t head = ring->replay_from; head <= ring->mask && count < max; head++) {
		if (LOAD(ring->log->marks[head]))
			heads[count++] = (uint16_t)head;
	}
	if (count < max)
		ring_fail(ring, "the in-flight log changed while it was replayed");
	return count;
}

unsigned int ring_peek(struct ring *ring, uint16_t *heads, unsigned int max)
{
	if (!ring->fault && guest_memory_is_lost(ring->memory))
		ring->fault = memory_lost;
	if (ring->fault)
		return 0;
	if (__builtin_expect(ring->to_replay, 0))
		return peek_replay(ring, heads, max);

	if (ring->known_avail == ring->next_avail) {
		/* Fetched beside the index, not after it. */
		__builtin_prefetch(&ring->avail->ring[ring->next_avail & ring->mask]);

		/* Acquire: the entries and descriptors were written before the index. */
		uint16_t index = __atomic_load_n(&ring->avail->idx, __ATOMIC_ACQUIRE);

		if (index == ring->next_avail)
			return 0;
		if ((uint16_t)(index - ring->next_avail) > ring->mask + 1U) {
			ring_fail(ring,
				  "the available index ran ahead by more than the ring's size");
			return 0;
		}
		ring->known_avail = index;
		if (ring->event_indices && ((index ^ ring->next_avail) & QUARTER_BITS))
			ring_want_kicks(ring, false);
		prefetch_like_last(ring);
	}

	unsigned int count = (uint16_t)(ring->known_avail - ring->next_avail);

	if (count > max)
		count = max;
	for (unsigned int i = 0; i < count; i++)
		heads[i] = LOAD(ring->avail->ring[(ring->next_avail + i) & ring->mask]);
	if (count > 1)
		prefetch_batch(ring, heads, count);
	return count;
}

/* An indirect table need not be aligned, hence the bytes. */
static inline struct vring_desc read_descriptor(const uint8_t *table, uint32_t index)
{
	struct vring_desc desc;

	memcpy(&desc, table + index * sizeof(desc), sizeof(desc));
	/* The compiler may not drop the copy and read the guest's memory a second time. */
	atomic_signal_fence(memory_order_seq_cst);
	return desc;
}

/* A buffer that is contiguous for the guest may span regions, and then takes several entries. */
static inline enum ring_walk_result add_buffer(struct ring *ring, struct ring_chain *chain,
					       const struct vring_desc *desc)
{
	bool writable = desc->flags & VRING_DESC_F_WRITE;
	uint64_t addr = desc->addr, left = desc->len;

	if (!writable && chain->writable)
		return RING_CHAIN_INVALID;

	while (left) {
		uint64_t room;
		uint8_t *host = translate(ring, addr, &room);
		uint64_t length = host && room < left ? room : left;

		if (!host)
			return RING_CHAIN_INVALID;
		if (chain->readable + chain->writable == chain->capacity)
			return RING_CHAIN_TOO_LONG;

		chain->iov[chain->readable + chain->writable] = (struct iovec){ host, length };
		if (writable) {
			chain->writable++;
			chain->writable_bytes += length;
		} else {
			chain->readable++;
			chain->readable_bytes += length;
		}
		addr += length;
		left -= length;
	}
	return RING_CHAIN_OK;
}

static inline uint8_t *last_byte_of(struct ring *ring, const struct vring_desc *desc)
{
	uint64_t last = desc->addr + desc->len - 1, room;

	if (!(desc->flags & VRING_DESC_F_WRITE) || desc->len == 0 || last < desc->addr)
		return NULL;
	return translate(ring, last, &room);
}

static enum ring_walk_result broken(struct ring *ring, const char *why)
{
	ring_fail(ring, why);
	return RING_CHAIN_BROKEN;
}

enum ring_walk_result ring_walk(struct ring *ring, uint16_t head, struct ring_chain *chain)
{
	enum ring_walk_result result = RING_CHAIN_OK;
	const uint8_t *table = (const uint8_t *)ring->desc;
	uint32_t entries = ring->mask + 1U, index = head;
	bool indirect = false;

	*chain = (struct ring_chain){ .iov = chain->iov, .capacity = chain->capacity };

	for (unsigned int steps = 0; steps <= RING_MAX_DESCRIPTORS; steps++) {
		if (index >= entries)
			return broken(ring, "a descriptor's index is out of range");

		struct vring_desc desc = read_descriptor(table, index);

		if (desc.flags & VRING_DESC_F_INDIRECT) {
			uint64_t room;

			if (indirect || (desc.flags & VRING_DESC_F_NEXT))
				return broken(ring, "an indirect descriptor is nested or chained");
			table = translate(ring, desc.addr, &room);
			if (!table || desc.len > room || desc.len % sizeof(desc))
				return broken(ring,
					      "an indirect table has a bad address or length");
			ring->last_lines[1] = table;
			indirect = true;
			entries = desc.len / sizeof(desc);
			index = 0;
			continue;
		}

		/* After a bad buffer the walk goes on, to find where the failure is reported. */
		if (result == RING_CHAIN_OK)
			result = add_buffer(ring, chain, &desc);
		if (!(desc.flags & VRING_DESC_F_NEXT)) {
			chain->last_byte = last_byte_of(ring, &desc);
			ring->last_lines[0] = &ring->desc[head];
			ring->last_lines[2] = chain->readable ? chain->iov[0].iov_base : NULL;
			return result;
		}
		index = desc.next;
	}
	return broken(ring, "a descriptor chain loops, or is longer than 1024");
}

bool ring_publish(struct ring *ring)
{
	uint16_t first = ring->published_used;

	ring->published_used = ring->next_used;
	ring->has_published = true;
	/* Release: data, status bytes and used entries come before the index. */
	__atomic_store_n(&ring->used->idx, ring->next_used, __ATOMIC_RELEASE);
	if (guest_memory_is_watched(ring->memory))
		guest_memory_mark(ring->memory, ring->used, used_bytes(ring->mask + 1U));
	/* Lost memory is no longer the guest's, which has not seen these. */
	if (ring->log && !guest_memory_is_lost(ring->memory))
		clear_marks(ring, first);
	/*
	 * The guest enables interrupts and then reads the index; we write the index and then read
	 * its flag. Without a full barrier on both sides, each could miss the other's write.
	 */
	atomic_thread_fence(memory_order_seq_cst);
	if (ring->event_indices)
		return vring_need_event(LOAD(ring->avail->ring[ring->mask + 1]), ring->next_used,
					first);
	return !(LOAD(ring->avail->flags) & VRING_AVAIL_F_NO_INTERRUPT);
}
