/* SPDX-License-Identifier: BSD-3-Clause */
#include "settings.h"

#include <cap-ng.h>
#include <ctype.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dax.h"
#include "flags.h"
#include "nodes.h"
#include "options.h"

#define MAX_THREADS 1024
#define MAX_FILE_BYTES 65536
#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

const char *const cache_names[] = { "never", "auto", "metadata", "always", "none", NULL };

static void check(const struct setting *setting, const char *value, const char *why)
{
	if (why)
		errx(EXIT_USAGE, "--%s: '%s': %s", setting->name, value, why);
}

static unsigned int choose(const struct setting *setting, const char *value,
			   const char *const *words)
{
	for (unsigned int i = 0; words[i]; i++) {
		if (strcasecmp(value, words[i]) == 0)
			return i;
	}
	errx(EXIT_USAGE, "--%s: '%s' is not one of %s", setting->name, value, setting->value);
}

static long number(const struct setting *setting, const char *value, long most)
{
	const char *rest = value;
	long result = read_number(&rest);

	if (result < 0 || result > most || *rest)
		errx(EXIT_USAGE, "--%s: '%s' is not a number up to %ld", setting->name, value,
		     most);
	return result;
}

static const char *text(const struct setting *setting, const char *value, size_t longest)
{
	if (!*value || strlen(value) > longest)
		errx(EXIT_USAGE, "--%s: it must have 1 to %zu bytes", setting->name, longest);
	return value;
}

static void change_capabilities(const struct setting *setting, char *list)
{
	for (const char *change; (change = strsep(&list, ":"));) {
		int capability = *change ? capng_name_to_capability(change + 1) : -1;

		if (capability < 0 || (*change != '+' && *change != '-'))
			check(setting, change, "it is not a capability with a sign, like -mknod");
		options.capabilities &= ~(UINT64_C(1) << (capability & 63));
		options.capabilities |= (uint64_t)(*change == '+') << (capability & 63);
	}
}

/* In -o, a comma that belongs to a value is doubled, as libvirt does it. */
static char *take_old_option(char **list)
{
	char *start = *list, *from = start, *to = start;

	for (; *from && (*from != ',' || from[1] == ','); from += *from == ',' ? 2 : 1)
		*to++ = *from;
	*list = *from ? from + 1 : from;
	*to = '\0';
	return start;
}

static void read_old_options(const struct setting *setting, char *list)
{
	while (*list) {
		char *value = take_old_option(&list), *name = strsep(&value, "=");

		for (char *letter = name; (letter = strchr(letter, '_'));)
			*letter = '-';
		setting_apply(name, value);
	}
}

static void read_file_handles(const struct setting *setting, char *value)
{
	if (strcasecmp(value, "mandatory") == 0)
		check(setting, value, "pvfs-share opens no file by its handle: use prefer");
	choose(setting, value, WORDS("never", "prefer", "fallback"));
}

static void choose_privileged_files(bool allowed)
{
	options.privileged_files = allowed;
	options.privileged_files_given = true;
}

#define READER(name, statement)                                                                    \
	static void name(const struct setting *setting, char *value)                               \
	{                                                                                          \
		statement;                                                                         \
	}

/* NOLINTBEGIN(readability-non-const-parameter) */
READER(turn_on, *setting->flag = true)
READER(turn_off, *setting->flag = false)
READER(already_so, (void)0)
READER(refuse, errx(EXIT_USAGE, "--%s is not supported by pvfs-share", setting->name))
READER(read_shared_dir, options.shared_dir = check_directory("--shared-dir", value))
READER(read_socket_path, options.socket_path = text(setting, value, 107))
READER(read_socket_group, options.socket_group = value)
READER(read_fd, options.fd = (int)number(setting, value, INT_MAX))
READER(read_tag, options.tag = text(setting, value, SHARE_MAX_TAG))
READER(read_cache, options.cache = choose(setting, value, cache_names) % (CACHE_ALWAYS + 1))
READER(allow_privileged, choose_privileged_files(true))
READER(forbid_privileged, choose_privileged_files(false))
READER(read_dax_window, check(setting, value, dax_parse_size(value, &options.dax_window)))
READER(read_xattr_map, check(setting, value, xattr_map_parse(&options.xattr_map, strdup(value))))
READER(translate_uids, check(setting, value, id_map_add_translation(&options.uids, value)))
READER(translate_gids, check(setting, value, id_map_add_translation(&options.gids, value)))
READER(map_uids, check(setting, value, id_map_add_namespace(&options.uids, value)))
READER(map_gids, check(setting, value, id_map_add_namespace(&options.gids, value)))
READER(read_sandbox, options.sandbox = choose(setting, value, WORDS("namespace", "chroot", "none")))
READER(read_seccomp, options.seccomp = choose(setting, value, WORDS("kill", "log", "trap", "none")))
READER(read_descriptors, options.descriptors = number(setting, value, INT_MAX))
READER(read_max_watches,
       options.max_watches = (unsigned int)number(setting, value, SHARE_MAX_NODES))
READER(read_migration_mode, choose(setting, value, WORDS("find-paths", "file-handles")))
READER(read_migration_errors, choose(setting, value, WORDS("abort", "guest-error")))
READER(read_threads, options.threads = (unsigned int)number(setting, value, MAX_THREADS))
READER(read_idle_sleep, options.idle_sleep_ms = parse_idle_sleep(value);
       options.has_idle_sleep = true)
READER(read_cores, parse_cores(value, CPU_SETSIZE, &options.cores))
READER(read_run_dir, options.run_dir = check_directory("--run-dir", value))
READER(read_vm, options.vm = text(setting, value, 255))
READER(read_name, options.name = text(setting, value, 255))
READER(read_log_level,
       options.log_level = choose(setting, value,
				  WORDS("off", "error", "warn", "info", "debug", "trace")))
READER(read_old_log_level,
       options.log_level = LEVEL_ERROR +
			   choose(setting, value, WORDS("err", "warn", "info", "debug")))
READER(log_more, options.log_level = LEVEL_DEBUG)
READER(read_format, choose(setting, value, WORDS("1")))
READER(read_config, settings_load(value))
/* NOLINTEND(readability-non-const-parameter) */

#define VALUE(name, value, reader, help) { name, value, help, reader, NULL }
#define ON(name, member, help) { name, NULL, help, turn_on, &options.member }
#define OFF(name, member, help) { name, NULL, help, turn_off, &options.member }

/* clang-format off */
const struct setting settings[] = {
	VALUE("shared-dir", "DIR", read_shared_dir, "what the guest gets"),
	VALUE("socket-path", "PATH", read_socket_path, "where to listen for QEMU"),
	VALUE("socket-group", "GROUP", read_socket_group, "who else may connect there"),
	VALUE("fd", "NUMBER", read_fd, "or: a socket that is listening already"),
	VALUE("tag", "TAG", read_tag, "for front ends that ask us for it; QEMU has its own"),
	VALUE("config", "FILE", read_config, "more of these, one a line, as NAME or NAME=VALUE"),

	VALUE("cache", "never|auto|metadata|always", read_cache, "what the guest keeps (default auto)"),
	VALUE("max-watches", "NUMBER", read_max_watches, "how many files `mount -t pvfs` may keep until they change (default 100000)"),
	ON("writeback", writeback, "let the guest hold writes back until close or fsync"),
	ON("readonly", read_only, "refuse every change"),
	VALUE("dax-window", "SIZE", read_dax_window, "experimental: map files into the guest, 16M to 512M at a time; needs QEMU 11.1"),
	ON("xattr", xattr, "serve extended attributes"),
	ON("posix-acl", posix_acl, "serve them, and ACLs"),
	VALUE("xattrmap", "RULES", read_xattr_map, "serve them by other names, as in :map:trusted.:user.virtiofs.:"),
	VALUE("privileged-files", NULL, allow_privileged, "let the guest make setuid programs, file capabilities and device nodes"),
	VALUE("no-privileged-files", NULL, forbid_privileged, "refuse those (default with a file of options)"),
	OFF("no-flock", flock, "leave flock locks to the guest alone"),
	OFF("no-posix-lock", posix_lock, "leave fcntl locks to the guest alone"),
	OFF("no-readdirplus", readdirplus, "list names without their attributes"),
	OFF("no-announce-submounts", submounts, "show all file systems in the share as one"),
	OFF("no-killpriv-v2", killpriv, "leave clearing setuid bits to the guest"),
	ON("allow-direct-io", allow_direct_io, "let the guest's O_DIRECT pass the host's cache too"),
	ON("preserve-noatime", preserve_noatime, "pass O_NOATIME on"),
	VALUE("translate-uid", "TYPE:FROM:TO:COUNT", translate_uids, "give users other numbers, as in map:0:1000:1"),
	VALUE("translate-gid", "TYPE:FROM:TO:COUNT", translate_gids, "the same for groups"),

	VALUE("uid-map", ":GUEST:HOST:COUNT:", map_uids, "run in a user namespace with these users"),
	VALUE("gid-map", ":GUEST:HOST:COUNT:", map_gids, "and these groups"),
	VALUE("sandbox", "namespace|chroot|none", read_sandbox, "(default namespace)"),
	VALUE("seccomp", "kill|log|trap|none", read_seccomp, "on a system call that is not allowed (default kill)"),
	VALUE("modcaps", "LIST", change_capabilities, "capabilities to keep or drop, as in +sys_admin:-mknod"),
	VALUE("rlimit-nofile", "NUMBER", read_descriptors, "the limit on descriptors; 0 keeps it (default 1000000)"),

	VALUE("thread-pool-size", "NUMBER", read_threads, "how many slow operations may run beside the rest (default 64)"),
	VALUE("idle-sleep", "auto|off|TIME", read_idle_sleep, "when to stop polling (default: off with --cores, and auto without)"),
	VALUE("cores", "LIST", read_cores, "the CPUs to run on, as in 2,4-5"),

	VALUE("run-dir", "DIR", read_run_dir, "pvfsd's, which then serves our metrics (default /run/pvfs)"),
	VALUE("vm", "NAME", read_vm, "for the metrics (default: what libvirt's socket tells)"),
	VALUE("name", "NAME", read_name, "for the metrics (default: the tag, or the directory)"),
	VALUE("log-level", "off|error|warn|info|debug|trace", read_log_level, "(default info)"),
	ON("syslog", syslog, "log there, and not to standard error"),
	ON("check", check_only, "only check the options and the directory"),

	/* The defaults, and other spellings. */
	ON("announce-submounts", submounts, NULL), ON("killpriv-v2", killpriv, NULL),
	ON("flock", flock, NULL), ON("posix-lock", posix_lock, NULL), ON("readdirplus", readdirplus, NULL),
	OFF("no-xattr", xattr, NULL), OFF("no-posix-acl", posix_acl, NULL),
	OFF("no-writeback", writeback, NULL), OFF("no-allow-direct-io", allow_direct_io, NULL),
	VALUE("allow-mmap", NULL, already_so, NULL), VALUE("no-security-label", NULL, already_so, NULL),
	VALUE("loglevel", "err|warn|info|debug", read_old_log_level, NULL),
	VALUE("socket", "PATH", read_socket_path, NULL), VALUE("source", "DIR", read_shared_dir, NULL),
	VALUE("o", "LIST", read_old_options, NULL), VALUE("debug", NULL, log_more, NULL),
	VALUE("format", "1", read_format, NULL),

	/* Preferences with no effect here. QEMU refuses a migration when one is asked for. */
	VALUE("inode-file-handles", "never|prefer", read_file_handles, NULL),
	VALUE("migration-mode", "find-paths|file-handles", read_migration_mode, NULL),
	VALUE("migration-on-error", "abort|guest-error", read_migration_errors, NULL),
	VALUE("migration-verify-handles", NULL, already_so, NULL),
	VALUE("migration-confirm-paths", NULL, already_so, NULL),

	VALUE("security-label", NULL, refuse, NULL), VALUE("timeout", "", refuse, NULL),
	{ 0 },
};
/* clang-format on */

void setting_apply(const char *name, char *value)
{
	const struct setting *setting = settings;

	while (setting->name && strcasecmp(setting->name, name) != 0)
		setting++;
	if (!setting->name)
		errx(EXIT_USAGE, "there is no option '%s': see --help", name);
	if (!setting->value != !value)
		errx(EXIT_USAGE, "%s %s value", name, value ? "takes no" : "needs a");
	setting->read(setting, value);
}

static char *trim(char *words)
{
	char *end = words + strlen(words);

	while (end > words && isspace((unsigned char)end[-1]))
		*--end = '\0';
	return words + strspn(words, " \t");
}

void settings_load(const char *path)
{
	static bool loading;
	char *all = calloc(1, MAX_FILE_BYTES + 1);
	FILE *file = fopen(path, "re");

	if (!all || !file)
		err(EXIT_USAGE, "%s", path);

	size_t size = fread(all, 1, MAX_FILE_BYTES, file);

	if (ferror(file))
		err(EXIT_USAGE, "%s", path);
	if (size == MAX_FILE_BYTES || strlen(all) != size)
		errx(EXIT_USAGE, "%s is not UTF-8 text of less than 64 KiB", path);
	if (loading)
		errx(EXIT_USAGE, "%s is named in another file of options", path);
	fclose(file);

	loading = options.has_config = true;
	all += strncmp(all, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the options point into it, for good */
	for (char *value; (value = strsep(&all, "\r\n"));) {
		const char *name = trim(strsep(&value, "="));

		if (*name != '#' && (*name || value))
			setting_apply(name + strspn(name, "-"), value ? trim(value) : NULL);
	}
	loading = false;
}
