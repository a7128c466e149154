/* SPDX-License-Identifier: BSD-3-Clause */
#include "key.h"

#include <isa-l_crypto/aes_keyexp.h>
#include <isa-l_crypto/aes_xts.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <sys/prctl.h>

#include "secret.h"
#include "spdk/string.h"
#include "support/fiber.h"

#define AES_KEY_BYTES 32
#define ROUND_KEY_BYTES 240

/* Guests wait for this at each start. It takes 16 MiB and some 40 ms. */
#define SCRYPT_COST 14
#define SCRYPT_MOST_COST 20
#define SCRYPT_BLOCK 8
#define SCRYPT_MOST_BYTES (UINT64_C(2) << 30)

/* In memory that is neither swapped out nor dumped. */
struct pool_key {
	_Alignas(16) uint8_t for_encrypting[ROUND_KEY_BYTES];
	uint8_t for_decrypting[ROUND_KEY_BYTES], for_tweaks[ROUND_KEY_BYTES];
	uint8_t xts[2 * AES_KEY_BYTES]; /* the data's key, and then the tweaks' */
	struct {
		struct secret secret;
		uint8_t wrapping_key[AES_KEY_BYTES];
		uint8_t output[ROUND_KEY_BYTES];
	} scratch;
};

struct slot_work {
	struct pool_key *key;
	struct key_slot *slots;
	const struct key_source *source;
	struct pvfs_error *error;
};

static struct pool_key *key_allocate(struct pvfs_error *error)
{
	if (!__builtin_cpu_supports("aes")) {
		pvfs_fail(error, -ENOTSUP, "encryption needs a CPU with AES instructions");
		return NULL;
	}

	struct pool_key *key = mmap(NULL, sizeof(*key), PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	/* A dump would also have the registers of a reactor that was using the key. */
	if (key != MAP_FAILED && !mlock(key, sizeof(*key)) &&
	    !madvise(key, sizeof(*key), MADV_DONTDUMP) && !prctl(PR_SET_DUMPABLE, 0))
		return key;
	pvfs_fail(error, -errno, "cannot lock memory for a key: %s", spdk_strerror(errno));
	if (key != MAP_FAILED)
		munmap(key, sizeof(*key));
	return NULL;
}

void key_free(struct pool_key *key)
{
	if (!key)
		return;
	explicit_bzero(key, sizeof(*key));
	munmap(key, sizeof(*key));
}

static void expand(struct pool_key *key)
{
	isal_aes_keyexp_256(key->xts, key->for_encrypting, key->for_decrypting);
	isal_aes_keyexp_256(key->xts + AES_KEY_BYTES, key->for_tweaks, key->scratch.output);
}

/* RFC 3394's, to `scratch.output`. Unwrapping fails with any other secret. */
static bool run_key_wrap(struct pool_key *key, const struct key_slot *slot, bool wraps)
{
	EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
	typeof(key->scratch) *scratch = &key->scratch;
	int length;
	bool succeeded =
		context &&
		EVP_PBE_scrypt(scratch->secret.bytes, scratch->secret.length, slot->salt,
			       sizeof(slot->salt), UINT64_C(1) << slot->cost, SCRYPT_BLOCK, 1,
			       SCRYPT_MOST_BYTES, scratch->wrapping_key, AES_KEY_BYTES) == 1 &&
		EVP_CipherInit_ex(context, EVP_aes_256_wrap(), NULL, scratch->wrapping_key, NULL,
				  wraps) == 1 &&
		EVP_CipherUpdate(context, scratch->output, &length,
				 wraps ? key->xts : slot->wrapped,
				 wraps ? sizeof(key->xts) : sizeof(slot->wrapped)) == 1;

	EVP_CIPHER_CTX_free(context);
	return succeeded;
}

static int generate(void *argument)
{
	const struct slot_work *work = argument;

	if (RAND_priv_bytes(work->key->xts, sizeof(work->key->xts)) != 1)
		return pvfs_fail(work->error, -EIO, "OpenSSL gives no random key");
	expand(work->key);
	return 0;
}

static int wrap(void *argument)
{
	const struct slot_work *work = argument;
	struct key_slot slot = { .cost = SCRYPT_COST };

	if (secret_read(&work->key->scratch.secret, work->source->file, work->source->credential,
			work->error))
		return work->error->code;
	if (RAND_bytes(slot.salt, sizeof(slot.salt)) != 1 || !run_key_wrap(work->key, &slot, true))
		return pvfs_fail(work->error, -EIO, "OpenSSL cannot wrap the key");
	memcpy(slot.wrapped, work->key->scratch.output, sizeof(slot.wrapped));
	*work->slots = slot;
	return 0;
}

static int unwrap(void *argument)
{
	const struct slot_work *work = argument;
	const struct key_source *source = work->source;

	if (secret_read(&work->key->scratch.secret, source->file, source->credential, work->error))
		return work->error->code;
	for (int i = 0; i < KEY_SLOTS; i++) {
		struct key_slot slot = work->slots[i];

		if (!slot.cost || slot.cost > SCRYPT_MOST_COST ||
		    !run_key_wrap(work->key, &slot, false))
			continue;
		memcpy(work->key->xts, work->key->scratch.output, sizeof(work->key->xts));
		expand(work->key);
		memset(work->slots, 0, KEY_SLOTS * sizeof(slot));
		work->slots[0] = slot;
		return 0;
	}
	return pvfs_fail(work->error, -EKEYREJECTED, "the key in %s%s is wrong for this pool",
			 source->file ? "" : "credential ", source->file ?: source->credential);
}

static int offload(int (*function)(void *), struct slot_work work)
{
	pvfs_fail(work.error, -EAGAIN, "cannot start a thread for the key");

	int rc = fiber_offload(function, &work) ? work.error->code : 0;

	explicit_bzero(&work.key->scratch, sizeof(work.key->scratch));
	return rc;
}

static struct pool_key *make_key(int (*function)(void *), struct slot_work work)
{
	work.key = key_allocate(work.error);
	if (work.key && offload(function, work)) {
		key_free(work.key);
		return NULL;
	}
	return work.key;
}

struct pool_key *key_generate(struct pvfs_error *error)
{
	return make_key(generate, (struct slot_work){ .error = error });
}

struct pool_key *key_unwrap(struct key_slot slots[KEY_SLOTS], const struct key_source *source,
			    struct pvfs_error *error)
{
	return make_key(unwrap, (struct slot_work){ NULL, slots, source, error });
}

int key_wrap(struct pool_key *key, struct key_slot *slot, const struct key_source *source,
	     struct pvfs_error *error)
{
	return offload(wrap, (struct slot_work){ key, slot, source, error });
}

static inline void run_xts(typeof(isal_aes_xts_enc_256_expanded_key) cipher,
			   const uint8_t *for_tweaks, const uint8_t *for_data, uint64_t offset,
			   uint8_t *bytes, uint64_t length)
{
	uint64_t tweak[2] = { offset / CIPHER_SECTOR_BYTES };

	for (uint8_t *at = bytes; at < bytes + length; at += CIPHER_SECTOR_BYTES, tweak[0]++) {
		/* Going on would write plain text to the drive. */
		if (cipher(for_tweaks, for_data, (uint8_t *)tweak, CIPHER_SECTOR_BYTES, at, at))
			abort();
	}
}

void key_encrypt(const struct pool_key *key, uint64_t offset, uint8_t *bytes, uint64_t length)
{
	run_xts(isal_aes_xts_enc_256_expanded_key, key->for_tweaks, key->for_encrypting, offset,
		bytes, length);
}

void key_decrypt(const struct pool_key *key, uint64_t offset, uint8_t *bytes, uint64_t length)
{
	run_xts(isal_aes_xts_dec_256_expanded_key, key->for_tweaks, key->for_decrypting, offset,
		bytes, length);
}
