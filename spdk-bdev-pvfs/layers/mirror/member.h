/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One of a pool's drives, which may hang. Nobody has to wait for its requests: each owns its buffer
 * and can be left behind, and the drive closes by itself after the last.
 *
 * For the application thread, except for a channel.
 */
#pragma once

#include "layers/device/device.h"
#include "support/clock.h"
#include "support/fiber.h"

/* A drive is given up when it takes so many ticks over a request. */
#define MEMBER_TICK_US 100000
#define MEMBER_PATIENCE_TICKS 50
extern const char member_is_detached[]; /* as a fault */
#define MEMBER_IS_SILENT "it has not answered for 5 s"

#define MEMBER_PAGE_BYTES 4096

/* Its address is also its SPDK io_device, whose channels are `struct member_channel`. */
struct member {
	struct pvfs_device device;
	char *name; /* of its bdev, as it was asked for */
	uint64_t disk_sequence;
	unsigned int half;	     /* 0 or 1, in a mirror */
	_Atomic(const char *) fault; /* why it was given up, or NULL */
	_Atomic uint64_t repaired_blocks;
	atomic_uint discards; /* under way */
	_Atomic uint64_t discard_ended_ns;
	void (*on_removal)(void *context, struct member *member);
	void *context;

	struct member_channel *own; /* the application thread's */
	atomic_bool is_stopped;	    /* so that giving its queues back blocks no reactor */
	struct waiter step, *closer;
};

struct member_channel {
	struct layer_channel *device;
	unsigned int under_way, ended;
	uint64_t read_ns; /* what a read has taken of late */
	struct member *member;
	unsigned int users;
	bool is_held;
	struct buffer_share left_behind;
	void *probe_page;
	uint64_t probe_sent_ns; /* 0 unless that is under way */
	struct iovec probe_iov;
	struct pvfs_io probe;
};

/*
 * In ticks. A discard of much space takes some drives long, and holds up their other requests.
 * Those still get the usual time once it has ended.
 */
static inline unsigned int member_patience(const struct member *member)
{
	uint64_t usual_ns = UINT64_C(1000) * MEMBER_TICK_US * MEMBER_PATIENCE_TICKS;
	bool is_held_up = member->discards || clock_now_ns() < member->discard_ended_ns + usual_ns;

	return MEMBER_PATIENCE_TICKS * (is_held_up ? 6 : 1);
}

/* For fibers. After an earlier fault it `is_suspect`, and is refused while its drive resets. */
struct member *member_open(const char *bdev, bool is_suspect, struct pvfs_error *error);
/* Nothing may be sent to it any more. This waits until it is closed, unless it has a fault. */
void member_close(struct member *member);

/* How many are closing after a fault. One whose drive hangs would hold up the program's end. */
extern atomic_uint members_closing;

struct member_channel *member_channel_get(struct member *member);

void member_channel_close_if_unused(struct member_channel *channel);

static inline void member_channel_put(struct member_channel *channel)
{
	if (__builtin_expect(--channel->users == 0, 0))
		member_channel_close_if_unused(channel);
}

/* To be called around each request to `device`. The second may close the channel. */
static inline void member_channel_enter(struct member_channel *channel)
{
	channel->under_way++;
}

static inline void member_channel_leave(struct member_channel *channel)
{
	channel->ended++;
	if (--channel->under_way == 0 && __builtin_expect(!channel->users, 0))
		member_channel_close_if_unused(channel);
}

static inline void member_channel_note_read(struct member_channel *channel, uint64_t took_ns)
{
	channel->read_ns = (3 * channel->read_ns + took_ns) / 4;
}

/* Times a read for which nobody waits, unless the last is still under way. */
void member_channel_probe(struct member_channel *channel);

/* A fiber's read of a page, its write of a page and then a flush, or its flush. */
struct member_call;

/* NULL if memory is out, and waiting then says so. */
struct member_call *member_call(struct member *member, enum pvfs_op op, uint64_t offset,
				const void *page);
/* -ETIMEDOUT if it is still under way after so many ticks. A read gives its page. */
int member_call_wait(struct member_call *call, unsigned int ticks, void *page);
/* Whether it has ended or not. */
void member_call_forget(struct member_call *call);
