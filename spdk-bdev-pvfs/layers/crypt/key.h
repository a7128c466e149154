/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An encrypted pool's own key, which is random and never changes. The pool's drives have it only in
 * *slots*, wrapped with a key that is derived from the operator's secret.
 */
#pragma once

#include <stdint.h>

#include "pvfs/error.h"

/* XTS encrypts each of these with its number as the tweak. */
#define CIPHER_SECTOR_BYTES 512

/* Where the secret is: one of the two, or neither. */
struct key_source {
	const char *file;
	const char *credential; /* systemd's */
};

/* These are also its bytes on the drive. */
struct key_slot {
	uint8_t salt[32];
	uint8_t wrapped[72];
	uint8_t cost; /* scrypt's N is 2 to this; 0 in an empty slot */
	uint8_t reserved[7];
};

#define KEY_SLOTS 2

struct pool_key;

/* These three are for fibers. Once there is a key, the process leaves no core dump. */
struct pool_key *key_generate(struct pvfs_error *error);
/* It empties all slots but the one that the secret opens. */
struct pool_key *key_unwrap(struct key_slot slots[KEY_SLOTS], const struct key_source *source,
			    struct pvfs_error *error);
int key_wrap(struct pool_key *key, struct key_slot *slot, const struct key_source *source,
	     struct pvfs_error *error);

void key_free(struct pool_key *key);

/* In place, for any thread. `offset` and `length` are whole sectors. */
void key_encrypt(const struct pool_key *key, uint64_t offset, uint8_t *bytes, uint64_t length);
void key_decrypt(const struct pool_key *key, uint64_t offset, uint8_t *bytes, uint64_t length);
