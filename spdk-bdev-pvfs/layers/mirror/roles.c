/* SPDX-License-Identifier: BSD-3-Clause */
#include "roles.h"

#include "pvfs/thread.h"

static void wake_keeper(void *argument)
{
	struct mirror *mirror = argument;

	worker_wake(&mirror->keeper);
	mirror->is_asked = false;
}

void mirror_ask_keeper(struct mirror *mirror)
{
	if (!mirror->is_asked && !atomic_exchange(&mirror->is_asked, true))
		pvfs_thread_send(spdk_thread_get_app_thread(), wake_keeper, mirror);
}

bool mirror_give_up(struct mirror *mirror, struct member *member, const char *why)
{
	unsigned int half = 1U << member->half, roles = mirror->roles;
	unsigned int ends = ROLES_RECEIVING(half) | ROLES_CURRENT(half) | ROLES_SETTLING;

	do {
		if (mirror->members[member->half] != member || !(receiving_in(roles) & half))
			return true;
		if (!(current_in(roles) & ~half))
			return false;
	} while (!atomic_compare_exchange_weak(&mirror->roles, &roles, roles & ~ends));
	member->device.is_given_up = true;
	member->fault = why;
	mirror_ask_keeper(mirror);
	return true;
}

bool mirror_mark(struct mirror *mirror, unsigned int region)
{
	uint8_t mark = mirror->marks[region];

	while (mark == REGION_IDLE || mark == REGION_CLEAN) {
		uint8_t next = mark == REGION_IDLE ? REGION_MARKED : REGION_WANTED;

		if (atomic_compare_exchange_weak(&mirror->marks[region], &mark, next))
			mark = next;
	}
	if (mark == REGION_WANTED)
		mirror_ask_keeper(mirror);
	return mark == REGION_MARKED;
}
