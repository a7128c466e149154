/* SPDX-License-Identifier: BSD-3-Clause */
/* DH-HMAC-CHAP secrets, as NVMe writes them: DHHC-1:HASH:BASE64: */
#pragma once

#include "spdk/keyring.h"

#define KEY_MAX_LENGTH 103

/* Returns what is wrong with the text, in words that do not repeat it, or NULL. */
const char *key_fault(const char *text);

/* A key in SPDK's keyring that is only in memory, and goes with its last reference; or NULL. */
struct spdk_key *key_get(const char *text);
