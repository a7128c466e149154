/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The guest of `pvfsctl selftest`: a Multiboot program that sends the requests which pvfsctl puts
 * in its RAM to a virtio disk, and polls for the answers. It runs in 32 bits, with no paging and
 * no interrupts. pvfsctl/selftest_vm.py has the same layout.
 */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAILBOX ((volatile struct mailbox *)0x200000)
#define DISK_SLOT 4
#define RING_SIZE 128
#define CLOCK_SHIFT 10

struct request {
	uint32_t type, priority; /* these three are virtio-blk's header */
	uint64_t sector;
	uint32_t address, length;
	uint32_t ticks; /* that its group took */
	uint8_t status;
};

struct mailbox {
	uint32_t given, done; /* lists of requests */
	uint32_t count;
	uint32_t depth; /* how many are sent together, as a group */
	uint32_t clock; /* runs between lists */
	uint32_t kicks;
	struct request requests[];
};

struct common_config {
	uint32_t offered_select, offered, taken_select, taken;
	uint16_t config_vector, queues;
	uint8_t status, generation;
	uint16_t queue, size, vector, enable, notify_offset;
	uint32_t descriptors[2], available[2], used[2];
};

enum { CAPABILITY_VIRTIO = 9, AREA_COMMON = 1, AREA_NOTIFY = 2 };
enum { STATUS_DRIVER = 3, STATUS_RUNNING = 4, STATUS_FEATURES = 8 };
enum { FEATURES_LOW = 1 << 9 | 1 << 13 | 1 << 14 /* flush, discard, zeroes */, VERSION_1 = 1 };
enum { HAS_NEXT = 1, DEVICE_WRITES = 2, NO_INTERRUPT = 1, NO_KICK = 1, TYPE_READ = 0 };

static _Alignas(16) volatile struct {
	uint64_t address;
	uint32_t length;
	uint16_t flags, next;
} descriptors[RING_SIZE];

static _Alignas(64) volatile struct {
	uint16_t flags, index, heads[RING_SIZE], event;
} available;

static _Alignas(64) volatile struct {
	uint16_t flags, index;
	uint32_t entries[RING_SIZE][2], event;
} used;

static volatile uint16_t *doorbell;

static void out32(uint16_t port, uint32_t value)
{
	__asm__ volatile("outl %0, %1" : : "a"(value), "d"(port));
}

static void pci_select(uint32_t offset)
{
	out32(0xcf8, 1U << 31 | DISK_SLOT << 11 | offset);
}

static uint32_t pci_read(uint32_t offset)
{
	uint32_t value;

	pci_select(offset);
	__asm__ volatile("inl %1, %0" : "=a"(value) : "d"((uint16_t)0xcfc));
	return value;
}

/* The firmware has put the areas below 4 GiB, since the VM is small. */
static void *find_area(uint32_t kind)
{
	uint32_t at = pci_read(0x34) & 0xfc;

	while ((pci_read(at) & 0xff0000ff) != (kind << 24 | CAPABILITY_VIRTIO))
		at = pci_read(at) >> 8 & 0xfc;

	uintptr_t bar = pci_read(0x10 + 4 * (pci_read(at + 4) & 0xff)) & ~0xfU;

	return (void *)(bar + pci_read(at + 8)); /* NOLINT(performance-no-int-to-ptr) */
}

static void start_disk(void)
{
	volatile struct common_config *config = find_area(AREA_COMMON);

	pci_select(4);
	out32(0xcfc, 6); /* memory and bus mastering */
	config->status = 0;
	while (config->status)
		;
	config->status = STATUS_DRIVER;
	config->offered_select = 0;
	config->taken_select = 0;
	config->taken = config->offered & FEATURES_LOW;
	config->taken_select = 1;
	config->taken = VERSION_1;
	config->status = STATUS_DRIVER | STATUS_FEATURES;

	available.flags = NO_INTERRUPT;
	config->queue = 0;
	config->size = RING_SIZE;
	config->descriptors[0] = (uintptr_t)descriptors;
	config->available[0] = (uintptr_t)&available;
	config->used[0] = (uintptr_t)&used;
	config->descriptors[1] = config->available[1] = config->used[1] = 0;
	config->enable = 1;
	config->status = STATUS_DRIVER | STATUS_FEATURES | STATUS_RUNNING;
	/* QEMU's first queue has the area's start. */
	doorbell = find_area(AREA_NOTIFY);
}

static uint16_t describe(uint16_t at, uintptr_t address, uint32_t length, uint16_t flags)
{
	descriptors[at].address = address;
	descriptors[at].length = length;
	descriptors[at].flags = flags;
	descriptors[at].next = at + 1;
	return at + 1;
}

static void run_group(volatile struct request *requests, uint32_t count)
{
	uint16_t index = available.index, at = 0;

	for (volatile struct request *request = requests; request < requests + count; request++) {
		available.heads[index++ % RING_SIZE] = at;
		at = describe(at, (uintptr_t)request, offsetof(struct request, address), HAS_NEXT);
		if (request->length)
			at = describe(at, request->address, request->length,
				      HAS_NEXT | (request->type == TYPE_READ ? DEVICE_WRITES : 0));
		at = describe(at, (uintptr_t)&request->status, 1, DEVICE_WRITES);
	}

	uint64_t began = __builtin_ia32_rdtsc();

	available.index = index;
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (!(used.flags & NO_KICK)) {
		*doorbell = 0;
		MAILBOX->kicks++;
	}
	/* With no PAUSE, a loop of which is itself a cause of exits. */
	while (used.index != index)
		;

	uint32_t ticks = (__builtin_ia32_rdtsc() - began) >> CLOCK_SHIFT;

	for (uint32_t i = 0; i < count; i++)
		requests[i].ticks = ticks;
}

static __attribute__((used, noreturn)) void serve(void)
{
	start_disk();
	while (true) {
		while (MAILBOX->done == MAILBOX->given)
			MAILBOX->clock = __builtin_ia32_rdtsc() >> CLOCK_SHIFT;

		uint32_t count = MAILBOX->count, depth = MAILBOX->depth;

		for (uint32_t at = 0; at < count; at += depth)
			run_group(MAILBOX->requests + at, count - at < depth ? count - at : depth);
		MAILBOX->clock = __builtin_ia32_rdtsc() >> CLOCK_SHIFT;
		MAILBOX->done++;
	}
}

/* Multiboot's header, and a stack that grows down from the mailbox. */
__asm__(".pushsection .text.startup, \"ax\"\n"
	".balign 4\n"
	".long 0x1badb002, 0, -0x1badb002\n"
	".global _start\n"
	"_start: mov $0x200000, %esp\n"
	"call serve\n"
	".popsection\n");
