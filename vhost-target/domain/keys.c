/* SPDX-License-Identifier: BSD-3-Clause */
#include "keys.h"

#include "spdk/base64.h"
#include "spdk/crc32.h"
#include "spdk/endian.h"
#include "spdk/keyring_module.h"

#define PREFIX_LENGTH (sizeof("DHHC-1:00:") - 1)
#define CHECKSUM_BYTES 4

static struct spdk_keyring_module module;
static const char *offered; /* during key_get() */

const char *key_fault(const char *text)
{
	static const char not_a_key[] = "it is not of the form DHHC-1:00:BASE64:";
	size_t length = strlen(text), size;
	char digits[KEY_MAX_LENGTH];
	uint8_t secret[KEY_MAX_LENGTH];

	if (length <= PREFIX_LENGTH || length > KEY_MAX_LENGTH ||
	    strncmp(text, "DHHC-1:0", 8) != 0 || text[8] < '0' || text[8] > '3' || text[9] != ':' ||
	    text[length - 1] != ':')
		return not_a_key;
	snprintf(digits, sizeof(digits), "%.*s", (int)(length - PREFIX_LENGTH - 1),
		 text + PREFIX_LENGTH);
	if (spdk_base64_decode(secret, &size, digits))
		return not_a_key;
	size -= CHECKSUM_BYTES;
	if (size != 32 && size != 48 && size != 64)
		return "its secret does not have 32, 48 or 64 bytes";
	if (~spdk_crc32_ieee_update(secret, size, ~0U) != from_le32(secret + size))
		return "its checksum is wrong";
	return NULL;
}

/* The keyring removes a key with its last reference only if it came by way of a probe. */
static int probe(const char *name)
{
	struct spdk_key_opts options = { sizeof(options), name, &module, (void *)offered };

	return offered ? spdk_keyring_add_key(&options) : -ENOKEY;
}

struct spdk_key *key_get(const char *text)
{
	static uint64_t made;
	char name[32];

	snprintf(name, sizeof(name), "pvfs-export-%lu", ++made);
	offered = text;

	struct spdk_key *key = spdk_keyring_get_key(name);

	offered = NULL;
	return key;
}

static size_t context_size(void)
{
	return KEY_MAX_LENGTH + 1;
}

static int add(struct spdk_key *key, void *text)
{
	snprintf(spdk_key_get_ctx(key), context_size(), "%s", (const char *)text);
	return 0;
}

static void wipe(struct spdk_key *key)
{
	explicit_bzero(spdk_key_get_ctx(key), context_size());
}

static int copy(struct spdk_key *key, void *buffer, int size)
{
	int length = snprintf(buffer, (size_t)size, "%s", (const char *)spdk_key_get_ctx(key));

	return length < size ? length : -ENOBUFS;
}

static struct spdk_keyring_module module = {
	.name = "pvfs",
	.probe_key = probe,
	.add_key = add,
	.remove_key = wipe,
	.get_key = copy,
	.get_ctx_size = context_size,
};

SPDK_KEYRING_REGISTER_MODULE(pvfs, &module)
