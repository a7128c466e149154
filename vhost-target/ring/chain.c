/* SPDX-License-Identifier: BSD-3-Clause */
/* Messages within a chain. A driver may cut them into buffers at any byte. */
#include <stdatomic.h>
#include <string.h>

#include "ring.h"

static inline void drop_front(struct ring_chain *chain, size_t size)
{
	chain->readable_bytes -= size;
	if (size == chain->iov->iov_len) {
		chain->iov++;
		chain->readable--;
	} else {
		chain->iov->iov_base = (uint8_t *)chain->iov->iov_base + size;
		chain->iov->iov_len -= size;
	}
}

bool ring_chain_pull(struct ring_chain *chain, void *out, size_t size)
{
	if (size > chain->readable_bytes)
		return false;

	/* The usual case stands apart so that, once inlined, its copy has a constant size. */
	if (__builtin_expect(size <= chain->iov->iov_len, 1)) {
		memcpy(out, chain->iov->iov_base, size);
		drop_front(chain, size);
	} else {
		for (size_t done = 0, part; done < size; done += part) {
			part = size - done < chain->iov->iov_len ? size - done :
								   chain->iov->iov_len;
			memcpy((uint8_t *)out + done, chain->iov->iov_base, part);
			drop_front(chain, part);
		}
	}
	/* The compiler may not drop the copy and read the guest's memory a second time. */
	atomic_signal_fence(memory_order_seq_cst);
	return true;
}

size_t ring_chain_fill(const struct ring_chain *chain, const void *data, size_t size)
{
	const struct iovec *iov = chain->iov + chain->readable;
	size_t done = 0;

	for (unsigned int i = 0; i < chain->writable && done < size; i++) {
		size_t part = size - done < iov[i].iov_len ? size - done : iov[i].iov_len;

		memcpy(iov[i].iov_base, (const uint8_t *)data + done, part);
		done += part;
	}
	return done;
}

void ring_chain_drop_last_byte(struct ring_chain *chain)
{
	chain->writable_bytes--;
	if (--chain->iov[chain->readable + chain->writable - 1].iov_len == 0)
		chain->writable--;
}
