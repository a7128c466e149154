/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Encryption as a layer. All data goes through buffers of our own, in which it is encrypted and
 * decrypted, so that a guest never sees ciphertext and a drive never sees a guest's RAM.
 */
#pragma once

#include <stdatomic.h>

#include "io/layer.h"
#include "key.h"

/* Offset 0 of this layer lies there in the one below. What comes before is not encrypted. */
#define CRYPT_OFFSET (UINT64_C(1) << 20)

struct crypt {
	struct layer layer;
	_Atomic(struct layer *) below; /* for the channels that are opened from now on */
	struct pool_key *key;
};

/* The key stays the caller's. */
void crypt_init(struct crypt *crypt, struct layer *below, struct pool_key *key);
