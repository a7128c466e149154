/* SPDX-License-Identifier: BSD-3-Clause */
/* Seeded property tests of the ring walker, on a guest with two adjacent regions and a gap. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ring.h"

#include <cmocka.h>

#define REGION 0x10000U
#define FAR_REGION 0x100000U
#define RING_ENTRIES 16
#define DATA 0x2000U /* the ring and one indirect table lie below */
#define TABLE 0x1000U
#define CAPACITY 40
#define ROUNDS 200000

static struct guest_memory memory;
static struct ring ring;
static struct vring_desc *descriptors;
static unsigned short seed[3];

static uint32_t below(uint32_t limit)
{
	return (uint32_t)nrand48(seed) % limit;
}

/* The model of translation: one byte at a time. */
static uint8_t *byte_at(uint64_t addr)
{
	for (unsigned int i = 0; i < memory.count; i++) {
		if (addr >= memory.regions[i].guest_addr &&
		    addr < memory.regions[i].guest_addr + REGION)
			return memory.regions[i].host + (addr - memory.regions[i].guest_addr);
	}
	return NULL;
}

static bool in_guest_ram(const void *start, size_t size)
{
	for (unsigned int i = 0; i < memory.count; i++) {
		uintptr_t offset = (uintptr_t)start - (uintptr_t)memory.regions[i].host;

		if (offset < REGION && size <= REGION - offset)
			return true;
	}
	return false;
}

static int set_up(void **state)
{
	static const uint64_t places[] = { FAR_REGION, 0, REGION };
	const struct ring_layout layout = { 0, 0x400, 0x800, RING_ENTRIES, false };
	int fd = memfd_create("guest", 0);
	const char *why;

	assert_int_equal(ftruncate(fd, 3L * REGION), 0);
	for (uint64_t i = 0; i < 3; i++)
		assert_non_null(guest_memory_add(&memory, places[i], REGION, places[i], fd,
						 i * REGION, &why));
	close(fd);
	assert_null(ring_attach(&ring, &memory, &layout, NULL));
	descriptors = (struct vring_desc *)byte_at(0);
	return 0;
}

static void assert_next_bytes(const struct iovec **iov, size_t *used, const struct vring_desc *desc)
{
	for (uint32_t i = 0; i < desc->len; i++) {
		assert_ptr_equal((uint8_t *)(*iov)->iov_base + *used, byte_at(desc->addr + i));
		if (++*used == (*iov)->iov_len) {
			++*iov;
			*used = 0;
		}
	}
}

static void a_valid_chain_gives_exactly_its_bytes(void **state)
{
	for (int round = 0; round < ROUNDS / 20; round++) {
		unsigned int count = 1 + below(RING_ENTRIES - 1), readable = below(count + 1);
		bool indirect = below(2);
		struct vring_desc *table =
			indirect ? (struct vring_desc *)byte_at(TABLE) : descriptors;
		struct iovec iov[CAPACITY];
		struct ring_chain chain = { .iov = iov, .capacity = CAPACITY };
		uint64_t bytes[2] = { 0 };

		for (unsigned int i = 0; i < count; i++) {
			table[i] = (struct vring_desc){
				.addr = below(2) ? REGION - below(64) : DATA + below(REGION),
				.len = below(100),
				.flags = (i >= readable ? VRING_DESC_F_WRITE : 0) |
					 (i + 1 < count ? VRING_DESC_F_NEXT : 0),
				.next = (uint16_t)(i + 1),
			};
			bytes[i >= readable] += table[i].len;
		}
		if (indirect)
			descriptors[0] =
				(struct vring_desc){ TABLE, count * 16, VRING_DESC_F_INDIRECT, 0 };

		assert_int_equal(ring_walk(&ring, 0, &chain), RING_CHAIN_OK);
		assert_int_equal(chain.readable_bytes, bytes[0]);
		assert_int_equal(chain.writable_bytes, bytes[1]);

		const struct iovec *at = iov;
		size_t used = 0;

		for (unsigned int i = 0; i < count; i++)
			assert_next_bytes(&at, &used, &table[i]);
		assert_ptr_equal(at, iov + chain.readable + chain.writable);
	}
}

static struct vring_desc wild_descriptor(void)
{
	static const uint64_t edges[] = {
		0, TABLE, REGION, 2UL * REGION, FAR_REGION, FAR_REGION + REGION, 1UL << 63
	};
	static const uint32_t lengths[] = { 0, 1, 16, 48, 64, 512, REGION, UINT32_MAX };

	return (struct vring_desc){
		.addr = edges[below(7)] - (below(2) ? below(64) : 0),
		.len = lengths[below(8)],
		.flags = (uint16_t)(below(8) ? below(4) : below(8)),
		.next = (uint16_t)below(RING_ENTRIES + 1),
	};
}

static void no_chain_leads_outside_the_guests_ram(void **state)
{
	unsigned int results[RING_CHAIN_BROKEN + 1] = { 0 };

	for (int round = 0; round < ROUNDS; round++) {
		struct iovec iov[3];
		struct ring_chain chain = { .iov = iov, .capacity = 3 };

		descriptors[below(RING_ENTRIES)] = wild_descriptor();
		((struct vring_desc *)byte_at(TABLE))[below(4)] = wild_descriptor();
		ring.fault = NULL;

		enum ring_walk_result result =
			ring_walk(&ring, (uint16_t)below(RING_ENTRIES + 1), &chain);

		results[result]++;
		assert_int_equal(ring.fault != NULL, result == RING_CHAIN_BROKEN);
		assert_true(!chain.last_byte || in_guest_ram(chain.last_byte, 1));
		for (unsigned int i = 0; i < chain.readable + chain.writable; i++)
			assert_true(iov[i].iov_len &&
				    in_guest_ram(iov[i].iov_base, iov[i].iov_len));
	}
	for (int result = 0; result <= RING_CHAIN_BROKEN; result++)
		assert_true(results[result] > 100);
}

static void pulling_does_not_depend_on_the_cuts(void **state)
{
	uint8_t message[64], pulled[64];

	for (int round = 0; round < ROUNDS / 20; round++) {
		struct iovec iov[sizeof(message)];
		struct ring_chain chain = { .iov = iov, .readable_bytes = sizeof(message) };
		size_t first = 1 + below(sizeof(message) - 1);

		for (size_t at = 0; at < sizeof(message); at += iov[chain.readable++].iov_len) {
			iov[chain.readable] =
				(struct iovec){ message + at, 1 + below(sizeof(message) - at) };
			message[at] = (uint8_t)below(256);
		}
		assert_true(ring_chain_pull(&chain, pulled, first));
		assert_false(ring_chain_pull(&chain, pulled, sizeof(message) - first + 1));
		assert_true(ring_chain_pull(&chain, pulled + first, sizeof(message) - first));
		assert_memory_equal(pulled, message, sizeof(message));
		assert_int_equal(chain.readable, 0);
	}
}

/* Over several laps of the indices, with a driver that adds and collects in random batches. */
static void event_indices_give_each_signal_that_is_asked_for_and_no_other(void **state)
{
	const struct ring_layout layout = { 0, 0x400, 0x800, RING_ENTRIES, true };
	struct ring events = { .next_avail = 0 };
	uint16_t heads[RING_ENTRIES];

	assert_null(ring_attach(&events, &memory, &layout, NULL));

	const struct vring driver = { RING_ENTRIES, descriptors, events.avail, events.used };

	for (int round = 0; round < 40000; round++) {
		uint16_t first = driver.avail->idx, count = (uint16_t)(1 + below(RING_ENTRIES));
		uint16_t awaited = (uint16_t)below(2 * RING_ENTRIES);
		bool asleep = below(10000) == 0;

		if (asleep)
			ring_want_kicks(&events, true);
		driver.avail->idx += count;
		assert_int_equal(
			vring_need_event(vring_avail_event(&driver), driver.avail->idx, first),
			asleep);
		if (asleep)
			ring_want_kicks(&events, false);

		vring_used_event(&driver) = first + awaited;
		assert_int_equal(ring_peek(&events, heads, RING_ENTRIES), count);
		for (uint16_t i = 0; i < count; i++) {
			ring_take(&events, heads[i]);
			ring_complete(&events, heads[i], 0);
		}
		assert_int_equal(ring_publish(&events), awaited < count);
	}
}

static void event_indices_must_be_in_the_guests_ram(void **state)
{
	struct ring_layout layout = { 0, 0x400, 2UL * REGION - 4 - 8UL * RING_ENTRIES, RING_ENTRIES,
				      false };
	struct ring last = { .next_avail = 0 };

	assert_null(ring_attach(&last, &memory, &layout, NULL));
	layout.event_indices = true;
	assert_non_null(ring_attach(&last, &memory, &layout, NULL));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_valid_chain_gives_exactly_its_bytes),
		cmocka_unit_test(no_chain_leads_outside_the_guests_ram),
		cmocka_unit_test(pulling_does_not_depend_on_the_cuts),
		cmocka_unit_test(event_indices_give_each_signal_that_is_asked_for_and_no_other),
		cmocka_unit_test(event_indices_must_be_in_the_guests_ram),
	};

	return cmocka_run_group_tests(tests, set_up, NULL);
}
