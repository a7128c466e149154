/* SPDX-License-Identifier: BSD-3-Clause */
/* JSON documents in memory, on SPDK's writer and parser. The caller frees what is returned. */
#pragma once

#include "spdk/json.h"

/* What `write` writes, or NULL. */
char *json_text_write(void (*write)(void *context, struct spdk_json_write_ctx *w), void *context,
		      uint32_t flags);

/* A parsed value as text again, or NULL. */
char *json_text_of(const struct spdk_json_val *value);

/* The values of `text`, which is decoded in place and must outlive them. NULL unless it is JSON. */
struct spdk_json_val *json_text_parse(char *text);

/* The value of the first member of that name within `value`, at any depth, or NULL. */
const struct spdk_json_val *json_member(const struct spdk_json_val *value, const char *name);

/* The element of an array after `previous`, the first after NULL, and NULL at the end. */
const struct spdk_json_val *json_element(const struct spdk_json_val *array,
					 const struct spdk_json_val *previous);

/* False unless `value` is a string that fits. */
bool json_copy_string(const struct spdk_json_val *value, char *out, size_t size);
