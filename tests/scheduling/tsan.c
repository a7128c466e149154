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
/* NOLINTEND(bugprone-reserved-identifier) */
