/* SPDX-License-Identifier: BSD-3-Clause */
#include "versions.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

#include "pvfs_fuse.h"

static _Atomic uint64_t latest_request;

/* Guards the rest, and keeps the table in place during a store. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct pvfs_table *_Atomic table;
static uint32_t table_size;
static uint64_t beats;
static bool has_events;

#define STORE(field, value) __atomic_store_n(&(field), value, __ATOMIC_SEQ_CST)

void versions_note_request(uint64_t unique)
{
	uint64_t known = latest_request;

	while (known < unique && !atomic_compare_exchange_weak(&latest_request, &known, unique))
		;
}

int versions_attach(const struct iovec *buffers, unsigned int count)
{
	if (count != 1 || buffers->iov_len < PVFS_MIN_TABLE_SIZE ||
	    buffers->iov_len > PVFS_MAX_TABLE_SIZE ||
	    (uintptr_t)buffers->iov_base % _Alignof(struct pvfs_table))
		return -EINVAL;
	pthread_mutex_lock(&lock);
	table = buffers->iov_base;
	table_size = (uint32_t)buffers->iov_len;
	STORE(table->heartbeat, ++beats);
	STORE(table->has_events, has_events);
	/* No change was recorded while it was detached. */
	STORE(table->all.content, latest_request);
	STORE(table->all.status, latest_request);
	pthread_mutex_unlock(&lock);
	return 0;
}

bool versions_are_attached(void)
{
	return table != NULL;
}

void versions_detach(void)
{
	pthread_mutex_lock(&lock);
	if (table)
		STORE(table->all.status, PVFS_DETACHED);
	table = NULL;
	pthread_mutex_unlock(&lock);
}

void versions_reset(void)
{
	pthread_mutex_lock(&lock);
	table = NULL;
	latest_request = 0;
	pthread_mutex_unlock(&lock);
}

/* The status goes first: a guest that drops a file's data must also fetch its size again. */
static void bump(struct pvfs_version *version, bool status, bool content)
{
	if (status)
		STORE(version->status, latest_request);
	if (content)
		STORE(version->content, latest_request);
}

static void bump_node(uint64_t node, bool status, bool content)
{
	pthread_mutex_lock(&lock);
	if (table)
		bump(&table->nodes[pvfs_version_index(node, table_size)], status, content);
	pthread_mutex_unlock(&lock);
}

void versions_bump_status(uint64_t node)
{
	bump_node(node, true, false);
}

void versions_bump_content(uint64_t node)
{
	bump_node(node, true, true);
}

void versions_bump_data_only(uint64_t node)
{
	bump_node(node, false, true);
}

void versions_bump_all(bool data_too)
{
	pthread_mutex_lock(&lock);
	if (table)
		bump(&table->all, true, data_too);
	pthread_mutex_unlock(&lock);
}

void versions_beat(void)
{
	pthread_mutex_lock(&lock);
	if (table)
		STORE(table->heartbeat, ++beats);
	pthread_mutex_unlock(&lock);
}

void versions_set_has_events(bool now)
{
	pthread_mutex_lock(&lock);
	has_events = now;
	if (table)
		STORE(table->has_events, now);
	pthread_mutex_unlock(&lock);
}
