/* SPDX-License-Identifier: BSD-3-Clause */
#include "envelope.h"

#include "pool/log.h"

static struct layer_channel *open_bottom(const struct pool_stack *stack, struct pvfs_error *error)
{
	struct layer *bottom = stack_bottom(stack);
	struct layer_channel *channel = bottom->open_channel(bottom);

	if (!channel)
		pvfs_fail(error, -ENOMEM, "cannot get a channel to bdev '%s'", stack->traits.bdev);
	return channel;
}

int envelope_create(struct pool_stack *stack, const struct key_source *source, uint64_t size,
		    bool force, struct pvfs_error *error)
{
	struct layer_channel *channel = open_bottom(stack, error);

	if (!channel)
		return error->code;

	/* The pool refuses a drive that is too small for this. */
	int rc = force || size <= CRYPT_OFFSET ?
			 0 :
			 header_check_blank(channel, stack->traits.bdev, size, error);

	channel->close(channel);

	struct pool_key *key = rc ? NULL : key_generate(error);

	if (!key)
		return error->code;
	crypt_init(&stack->crypt, stack_bottom(stack), key);
	stack->envelope.envelope.required_features = FEATURE_ENVELOPE;
	return key_wrap(key, &stack->envelope.envelope.slots[0], source, error);
}

int envelope_open(struct pool_stack *stack, const struct key_source *source,
		  struct pvfs_error *error)
{
	struct layer_channel *channel = open_bottom(stack, error);

	if (!channel)
		return error->code;

	int rc = header_read(channel, stack->traits.bdev, &stack->envelope, &(unsigned int){ 0 },
			     error);

	channel->close(channel);
	if (rc)
		return rc;
	if (!header_is_envelope(&stack->envelope))
		return pvfs_fail(error, -EINVAL, "the pool on bdev '%s' is not encrypted",
				 stack->traits.bdev);

	struct pool_key *key = key_unwrap(stack->envelope.envelope.slots, source, error);

	if (!key)
		return error->code;
	crypt_init(&stack->crypt, stack_bottom(stack), key);
	return 0;
}

int envelope_write(struct pool_stack *stack, struct pvfs_error *error)
{
	struct layer_channel *channel = open_bottom(stack, error);

	if (!channel)
		return error->code;
	fiber_lock(&stack->pool->lock);

	int rc = stack->envelope.prefix.generation ? 0 : header_erase(channel, stack_end(stack));

	stack->envelope.prefix.uuid = pool_identity(stack->pool)->uuid;
	rc = rc ?: header_write(channel, &stack->envelope);
	fiber_unlock(&stack->pool->lock);
	channel->close(channel);
	if (rc)
		return pvfs_fail(error, rc, "cannot write to the pool on bdev '%s': %s",
				 stack->traits.bdev, pool_failure_text(rc));
	return 0;
}

int envelope_add_secret(struct pool_stack *stack, const struct key_source *source,
			struct pvfs_error *error)
{
	struct key_slot slot;

	if (key_wrap(stack->crypt.key, &slot, source, error))
		return error->code;
	stack->envelope.envelope.slots[1] = slot;
	return envelope_write(stack, error);
}

int envelope_keep_secret(struct pool_stack *stack, bool keeps_new, struct pvfs_error *error)
{
	struct key_slot *slots = stack->envelope.envelope.slots;

	slots[0] = slots[keeps_new];
	slots[1] = (struct key_slot){ 0 };
	return envelope_write(stack, error);
}
