/* SPDX-License-Identifier: BSD-3-Clause */
#include "options.h"

#include <err.h>
#include <getopt.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "flags.h"
#include "settings.h"

#define USUAL_MAX_WATCHES 100000
#define MAX_SETTINGS 96
#define FIRST_SETTING 256
#define SETTINGS_FOLDER "/etc/pvfs/shares"

struct options options = {
	.fd = -1,
	.cache = CACHE_AUTO,
	.readdirplus = true,
	.submounts = true,
	.killpriv = true,
	.flock = true,
	.posix_lock = true,
	.capabilities = 1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER |
			1U << CAP_FSETID | 1U << CAP_SETGID | 1U << CAP_SETUID | 1U << CAP_MKNOD |
			1U << CAP_SETFCAP,
	.descriptors = -1,
	.threads = 64,
	.log_level = LEVEL_INFO,
};

static void print_help(void)
{
	puts("usage: pvfs-share --shared-dir DIR --socket-path PATH [OPTION]...\n"
	     "Serves a directory to one VM over vhost-user-fs, until its QEMU leaves.\n");
	for (const struct setting *setting = settings; setting->name; setting++) {
		if (setting->help)
			printf("  --%s %s\n          %s\n", setting->name, setting->value ?: "",
			       setting->help);
	}
	puts("  --print-capabilities, --help, --version");
}

/*
 * libvirt passes on no flags of ours, and calls the socket .../domain-ID-NAME/ALIAS-fs.sock. So
 * pvfsctl gives a share's device an alias that names its file of options.
 */
static void learn_from_libvirt(void)
{
	static char vm[sizeof(struct sockaddr_un)];
	union {
		struct sockaddr_un address;
		char end[sizeof(struct sockaddr_un) + 1];
	} name = { .end = "" };
	socklen_t size = sizeof(name.address);
	char alias[sizeof(name)], path[PATH_MAX];
	int listening = 0;

	if (getsockopt(options.fd, SOL_SOCKET, SO_ACCEPTCONN, &listening,
		       &(socklen_t){ sizeof(int) }) ||
	    !listening || getsockname(options.fd, (struct sockaddr *)&name.address, &size) ||
	    name.address.sun_family != AF_UNIX)
		errx(EXIT_USAGE, "--fd: %d is not a Unix socket that listens", options.fd);

	const char *domain = strstr(name.address.sun_path, "/domain-");

	if (!domain || sscanf(domain, "/domain-%*[0-9]-%107[^/]/%107s", vm, alias) != 2)
		return;
	options.vm = options.vm ?: vm;

	size_t length = strlen(alias), extra = strlen("ua-pvfs--fs.sock");

	if (length <= extra || strncmp(alias, "ua-pvfs-", 8) != 0)
		return;
	snprintf(path, sizeof(path), SETTINGS_FOLDER "/%.*s.conf", (int)(length - extra),
		 alias + 8);
	settings_load(path);
}

static void check_whole(void)
{
	bool translates = options.uids.to_host.count || options.uids.to_guest.count ||
			  options.gids.to_host.count || options.gids.to_guest.count;

	if (!options.shared_dir)
		errx(EXIT_USAGE, "--shared-dir is needed: see --help");
	if (!options.socket_path == (options.fd < 0) && !options.check_only)
		errx(EXIT_USAGE, "either --socket-path or --fd is needed");
	if (options.socket_group && !options.socket_path)
		errx(EXIT_USAGE, "--socket-group needs --socket-path");
	if (translates && options.posix_acl)
		errx(EXIT_USAGE, "--posix-acl: the ids in ACLs are not translated: use --uid-map");
	if ((options.uids.in_namespace.count || options.gids.in_namespace.count) &&
	    options.sandbox != SANDBOX_NAMESPACE)
		errx(EXIT_USAGE, "--uid-map and --gid-map need --sandbox=namespace");
	if (options.dax_window && !options.tag)
		errx(EXIT_USAGE, "--dax-window needs --tag");
	if (options.dax_window && options.read_only)
		errx(EXIT_USAGE, "--dax-window cannot be --readonly: QEMU maps all files writable");

	/* pvfsctl's shares have a file of options. virtiofsd's callers have none. */
	if (!options.privileged_files_given)
		options.privileged_files = !options.has_config;
	if (!options.privileged_files)
		options.capabilities &= ~(UINT64_C(1) << CAP_MKNOD | UINT64_C(1) << CAP_SETFCAP);
	options.xattr |= options.posix_acl || options.xattr_map.count;
	options.name = options.name ?: options.tag ?: options.shared_dir;
}

static void take_flag(int flag)
{
	switch (flag) {
	case 'h':
		print_help();
		exit(EXIT_SUCCESS);
	case 'V':
		puts("pvfs-share " PVFS_VERSION);
		exit(EXIT_SUCCESS);
	case 'P':
		puts("{\n  \"type\": \"fs\",\n  \"features\": [\"separate-options\"]\n}");
		exit(EXIT_SUCCESS);
	case 'f': /* we never leave the foreground */
		break;
	case 'd':
		setting_apply("debug", NULL);
		break;
	case 'o':
		setting_apply("o", strdup(optarg));
		break;
	case '?':
		errx(EXIT_USAGE, "see --help");
	default:
		setting_apply(settings[flag - FIRST_SETTING].name, optarg ? strdup(optarg) : NULL);
	}
}

/* The limit is for all of a user's programs, and a guest's subscriptions take as many again. */
static unsigned int default_max_watches(void)
{
	FILE *file = fopen("/proc/sys/fs/fanotify/max_user_marks", "re");
	char line[32];
	unsigned long part = USUAL_MAX_WATCHES;

	if (file && fgets(line, sizeof(line), file))
		part = strtoul(line, NULL, 10) / 4;
	if (file)
		fclose(file);
	return part < USUAL_MAX_WATCHES ? (unsigned int)part : USUAL_MAX_WATCHES;
}

void options_parse(int argc, char **argv)
{
	struct option flags[MAX_SETTINGS] = { { "help", no_argument, NULL, 'h' },
					      { "version", no_argument, NULL, 'V' },
					      { "print-capabilities", no_argument, NULL, 'P' } };

	options.max_watches = default_max_watches();
	for (int i = 0; settings[i].name; i++)
		flags[i + 3] = (struct option){ settings[i].name, settings[i].value != NULL, NULL,
						FIRST_SETTING + i };
	for (int flag; (flag = getopt_long(argc, argv, "hVfdo:", flags, NULL)) != -1;)
		take_flag(flag);
	if (optind < argc)
		errx(EXIT_USAGE, "unexpected argument '%s': see --help", argv[optind]);
	if (options.fd >= 0)
		learn_from_libvirt();
	check_whole();
}
