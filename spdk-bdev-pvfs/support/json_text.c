/* SPDX-License-Identifier: BSD-3-Clause */
#include "json_text.h"

static int append(void *stream, const void *data, size_t size)
{
	return fwrite(data, 1, size, stream) == size ? 0 : -1;
}

char *json_text_write(void (*write)(void *context, struct spdk_json_write_ctx *w), void *context,
		      uint32_t flags)
{
	char *text = NULL;
	size_t size;
	FILE *stream = open_memstream(&text, &size);

	if (!stream)
		return NULL;

	struct spdk_json_write_ctx *w = spdk_json_write_begin(append, stream, flags);

	if (w)
		write(context, w);

	bool failed = !w || spdk_json_write_end(w);

	if (fclose(stream) || failed) {
		free(text);
		return NULL;
	}
	return text;
}

static void write_value(void *value, struct spdk_json_write_ctx *w)
{
	spdk_json_write_val(w, value);
}

char *json_text_of(const struct spdk_json_val *value)
{
	return json_text_write(write_value, (void *)value, 0);
}

struct spdk_json_val *json_text_parse(char *text)
{
	size_t length = text ? strlen(text) : 0;
	void *end = NULL;
	ssize_t count = length ? spdk_json_parse(text, length, NULL, 0, &end, 0) : 0;

	if (count <= 0 || end != text + length)
		return NULL;

	struct spdk_json_val *values = calloc((size_t)count, sizeof(*values));

	if (values)
		spdk_json_parse(text, length, values, (size_t)count, NULL,
				SPDK_JSON_PARSE_FLAG_DECODE_IN_PLACE);
	return values;
}

const struct spdk_json_val *json_member(const struct spdk_json_val *value, const char *name)
{
	for (size_t i = 1; i < spdk_json_val_len(value); i++) {
		if (value[i].type == SPDK_JSON_VAL_NAME && spdk_json_strequal(&value[i], name))
			return &value[i + 1];
	}
	return NULL;
}

const struct spdk_json_val *json_element(const struct spdk_json_val *array,
					 const struct spdk_json_val *previous)
{
	const struct spdk_json_val *next =
		previous ? previous + spdk_json_val_len(previous) : array + 1;

	return next->type == SPDK_JSON_VAL_ARRAY_END ? NULL : next;
}

bool json_copy_string(const struct spdk_json_val *value, char *out, size_t size)
{
	if (!value || value->type != SPDK_JSON_VAL_STRING || value->len >= size)
		return false;
	memcpy(out, value->start, value->len);
	out[value->len] = '\0';
	return true;
}
