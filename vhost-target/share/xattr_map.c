/* SPDX-License-Identifier: BSD-3-Clause */
#include "xattr_map.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* The most that one rule as written becomes. */
#define RULES_IN_A_MAP 3

static bool begins_with(const char *name, const char *start)
{
	return strncmp(name, start, strlen(start)) == 0;
}

/* NULL if the separator is missing. */
static const char *take_field(char **text, char separator)
{
	char *field = *text, *end = field ? strchr(field, separator) : NULL;

	*text = end ? end + 1 : NULL;
	if (end)
		*end = '\0';
	return end ? field : NULL;
}

static void add(struct xattr_map *map, struct xattr_rule rule)
{
	map->rules[map->count++] = rule;
}

/* Names with the key get the prefix, and neither side can reach them in any other way. */
static void add_map(struct xattr_map *map, const char *key, const char *prepend)
{
	add(map, (struct xattr_rule){ XATTR_PREFIX, true, true, key, prepend });
	add(map, (struct xattr_rule){ XATTR_BAD, true, true, prepend, key });
	add(map, (struct xattr_rule){ XATTR_OK, true, true, "", "" });
}

static const char *add_rule(struct xattr_map *map, const char *type, const char *scope,
			    const char *key, const char *prepend)
{
	static const char *const types[] = { "prefix", "ok", "bad", "unsupported" };
	struct xattr_rule rule = { XATTR_PREFIX, strcmp(scope, "server") != 0,
				   strcmp(scope, "client") != 0, key, prepend };

	while (strcmp(type, types[rule.type]) != 0) {
		if (rule.type++ == XATTR_UNSUPPORTED)
			return "a rule's type is prefix, ok, bad, unsupported or map";
	}
	if (rule.for_guest && rule.for_host && strcmp(scope, "all") != 0)
		return "a rule's scope is client, server or all";
	add(map, rule);
	return NULL;
}

const char *xattr_map_parse(struct xattr_map *map, char *text)
{
	const char *why = NULL;

	map->count = 0;
	while (!why && *(text += strspn(text, " \t\r\n"))) {
		char separator = *text++;
		const char *type = take_field(&text, separator);
		bool is_map = type && strcmp(type, "map") == 0;
		const char *scope = is_map ? "all" : take_field(&text, separator);
		const char *key = take_field(&text, separator);
		const char *prepend = take_field(&text, separator);

		if (!text || !type || !scope)
			return "a rule is :type:scope:key:prepend: or :map:key:prepend:";
		if (map->count + RULES_IN_A_MAP > MAX_XATTR_RULES)
			return "there are too many rules: 20 always fit";
		if (is_map)
			add_map(map, key, prepend);
		else
			why = add_rule(map, type, scope, key, prepend);
	}
	return why ?: map->count ? NULL : "there is no rule";
}

int xattr_to_host(const struct xattr_map *map, const char *name, char out[XATTR_NAME_MAX + 1])
{
	const struct xattr_rule *rule = map->rules, *end = rule + map->count;

	while (rule < end && !(rule->for_guest && begins_with(name, rule->key)))
		rule++;
	if (map->count && (rule == end || rule->type == XATTR_BAD))
		return -EPERM;
	if (map->count && rule->type == XATTR_UNSUPPORTED)
		return -EOPNOTSUPP;

	const char *prefix = map->count && rule->type == XATTR_PREFIX ? rule->prepend : "";

	return snprintf(out, XATTR_NAME_MAX + 1, "%s%s", prefix, name) > XATTR_NAME_MAX ? -ERANGE :
											  0;
}

const char *xattr_to_guest(const struct xattr_map *map, const char *name)
{
	for (const struct xattr_rule *rule = map->rules; rule < map->rules + map->count; rule++) {
		if (!rule->for_host || !begins_with(name, rule->prepend))
			continue;
		if (rule->type == XATTR_PREFIX)
			name += strlen(rule->prepend);
		return rule->type <= XATTR_OK && *name ? name : NULL;
	}
	return map->count ? NULL : name;
}
