/* SPDX-License-Identifier: BSD-3-Clause */
/* SPDK keeps its io_urings to itself. The linker shows each to the reactor, which may sleep on it.
 */
#include <liburing.h>

#include "reactor.h"

typeof(io_uring_queue_init) liburing_queue_init __asm__("__real_io_uring_queue_init");
typeof(io_uring_queue_init) queue_init __asm__("__wrap_io_uring_queue_init");

int queue_init(unsigned int entries, struct io_uring *ring, unsigned int flags)
{
	int rc = liburing_queue_init(entries, ring, flags);
	struct reactor *reactor = sleepy_reactor_of(spdk_get_thread());

	if (rc == 0 && reactor)
		sleep_watch(&reactor->sleep, ring->ring_fd);
	return rc;
}
