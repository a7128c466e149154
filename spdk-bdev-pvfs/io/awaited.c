/* SPDX-License-Identifier: BSD-3-Clause */
#include "awaited.h"

#include "spdk/util.h"

struct member {
	struct pvfs_io io;
	struct iovec buffer;
	struct io_group *group;
};

static void member_done(struct pvfs_io *io, int status)
{
	struct member *member = SPDK_CONTAINEROF(io, struct member, io);
	struct io_group *group = member->group;

	free(member);
	if (!group->status)
		group->status = status;
	if (--group->under_way <= group->awaited)
		waiter_done(&group->ended, 0);
}

void io_group_submit(struct io_group *group, struct layer_channel *channel, enum pvfs_op op,
		     uint64_t offset, uint64_t length, void *buffer)
{
	struct member *member = malloc(sizeof(*member));

	if (!member) {
		group->status = -ENOMEM;
		return;
	}
	*member = (struct member){
		.io = { .done = member_done,
			.op = op,
			.offset = offset,
			.length = length,
			.iov = &member->buffer,
			.iov_count = 1 },
		.buffer = { buffer, length },
		.group = group,
	};
	group->under_way++;
	layer_submit(channel, &member->io);
}

void io_group_wait_until(struct io_group *group, unsigned int under_way)
{
	group->awaited = under_way;
	while (group->under_way > under_way)
		waiter_wait(&group->ended);
}

int io_group_wait(struct io_group *group)
{
	io_group_wait_until(group, 0);

	int status = group->status;

	*group = (struct io_group){ 0 };
	return status;
}

int io_do(struct layer_channel *channel, enum pvfs_op op, uint64_t offset, uint64_t length,
	  void *buffer)
{
	struct io_group group = { 0 };

	io_group_submit(&group, channel, op, offset, length, buffer);
	return io_group_wait(&group);
}
