/* SPDX-License-Identifier: BSD-3-Clause */
/* What ThreadSanitizer must know of SPDK: a message runs after all that its sender did.
 */
#include <sanitizer/tsan_interface.h>

#include "spdk/thread.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
int __real_spdk_thread_send_msg(const struct spdk_thread *thread, spdk_msg_fn run, void *argument);
int __wrap_spdk_thread_send_msg(const struct spdk_thread *thread, spdk_msg_fn run, void *argument);

const char *__tsan_default_suppressions(void);

/* SPDK's log calls localtime() on every core as it starts. */
const char *__tsan_default_suppressions(void)
{
	return "race:get_timestamp_prefix";
}

struct message {
	spdk_msg_fn run;
	void *argument;
};

static void deliver(void *argument)
{
	__tsan_acquire(argument);

	struct message message = *(struct message *)argument;

	free(argument);
	message.run(message.argument);
}

int __wrap_spdk_thread_send_msg(const struct spdk_thread *thread, spdk_msg_fn run, void *argument)
{
	struct message *message = malloc(sizeof(*message));

	if (!message)
		abort();
	*message = (struct message){ run, argument };
	__tsan_release(message);
	return __real_spdk_thread_send_msg(thread, deliver, message);
}

/* SPDK's own messages, which take an iteration from thread to thread, pass that wrapper by. */
static char iterations;

typeof(spdk_for_each_channel) __real_spdk_for_each_channel, __wrap_spdk_for_each_channel;
typeof(spdk_for_each_channel_continue) __real_spdk_for_each_channel_continue,
	__wrap_spdk_for_each_channel_continue;
typeof(spdk_io_channel_iter_get_ctx) __real_spdk_io_channel_iter_get_ctx,
	__wrap_spdk_io_channel_iter_get_ctx;

void __wrap_spdk_for_each_channel(void *device, spdk_channel_msg visit, void *context,
				  spdk_channel_for_each_cpl done)
{
	__tsan_release(&iterations);
	__real_spdk_for_each_channel(device, visit, context, done);
}

void __wrap_spdk_for_each_channel_continue(struct spdk_io_channel_iter *iterator, int status)
{
	__tsan_release(&iterations);
	__real_spdk_for_each_channel_continue(iterator, status);
}

void *__wrap_spdk_io_channel_iter_get_ctx(struct spdk_io_channel_iter *iterator)
{
	__tsan_acquire(&iterations);
	return __real_spdk_io_channel_iter_get_ctx(iterator);
}
/* NOLINTEND(bugprone-reserved-identifier) */
