/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * pvfs-share's first process. It makes the socket, starts the confined server, and cleans up after
 * it. It never hears from the guest.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "flags.h"
#include "log.h"
#include "sandbox.h"
#include "server.h"
#include "serving.h"
#include "statistics.h"

#define USUAL_DESCRIPTORS 1000000
#define LEAST_DESCRIPTORS 512

static char pid_path[PATH_MAX];

static void limit_descriptors(void)
{
	rlim_t wanted = options.descriptors < 0 ? USUAL_DESCRIPTORS : (rlim_t)options.descriptors;
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	if (options.descriptors > 0 && wanted < LEAST_DESCRIPTORS)
		errx(EXIT_USAGE, "--rlimit-nofile: at least %d are needed", LEAST_DESCRIPTORS);
	if (!wanted || setrlimit(RLIMIT_NOFILE, &(struct rlimit){ wanted, wanted }) == 0)
		return;
	if (options.descriptors > 0)
		err(EXIT_FAILURE, "--rlimit-nofile");
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

static void check_share(void)
{
	struct stat status;

	if (stat(options.shared_dir, &status))
		err(EXIT_FAILURE, "--shared-dir: %s", options.shared_dir);
	if (!S_ISDIR(status.st_mode))
		errx(EXIT_FAILURE, "--shared-dir: %s is not a directory", options.shared_dir);
}

/* The same file as virtiofsd's, so that neither takes the other's socket. */
static void claim_socket_path(void)
{
	struct stat held, named;

	snprintf(pid_path, sizeof(pid_path), "%s.pid", options.socket_path);

	int fd = open(pid_path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

	if (fd < 0)
		err(EXIT_FAILURE, "%s", pid_path);
	if (flock(fd, LOCK_EX | LOCK_NB) || fstat(fd, &held) || stat(pid_path, &named) ||
	    held.st_ino != named.st_ino)
		errx(EXIT_FAILURE, "another server has %s", options.socket_path);
	if (ftruncate(fd, 0) || dprintf(fd, "%d\n", getpid()) < 0)
		err(EXIT_FAILURE, "%s", pid_path);
}

static int make_socket(void)
{
	const struct group *group = options.socket_group ? getgrnam(options.socket_group) : NULL;

	if (options.socket_group && !group)
		errx(EXIT_USAGE, "--socket-group: there is no group '%s'", options.socket_group);
	claim_socket_path();

	mode_t before = umask(group ? 0117 : 0177);
	int listener = vhost_server_listen(options.socket_path);

	umask(before);
	if (listener < 0)
		errno = -listener;
	if (listener < 0 || (group && lchown(options.socket_path, (uid_t)-1, group->gr_gid))) {
		warn("%s", options.socket_path);
		unlink(pid_path);
		exit(EXIT_FAILURE);
	}
	return listener;
}

/* Any other descriptor, ours or inherited, could lead out of the sandbox. */
_Noreturn static void become_server(int listener, int lifeline)
{
	unsigned int low = (unsigned int)MIN(listener, lifeline),
		     high = (unsigned int)MAX(listener, lifeline);

	if (low > STDERR_FILENO + 1)
		close_range(STDERR_FILENO + 1, low - 1, 0);
	if (high > low + 1)
		close_range(MAX(low + 1, STDERR_FILENO + 1), high - 1, 0);
	if (close_range(high + 1, UINT_MAX, 0) || fcntl(listener, F_SETFL, O_NONBLOCK))
		give_up("closing descriptors");
	if (CPU_COUNT(&options.cores) &&
	    sched_setaffinity(0, sizeof(options.cores), &options.cores))
		give_up("--cores");
	serve(listener, lifeline);
}

/* Returns the server's status. */
static int supervise(int listener)
{
	int lifeline[2], status;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGHUP);
	sigaddset(&signals, SIGCHLD);
	sigprocmask(SIG_BLOCK, &signals, NULL);

	pid_t server = pipe2(lifeline, O_CLOEXEC) ? -1 : fork();

	if (server < 0)
		give_up("starting the server");
	if (server == 0)
		become_server(listener, lifeline[0]);
	close(listener);

	while (waitpid(server, &status, WNOHANG) != server) {
		int signal = sigwaitinfo(&signals, NULL);

		if (signal > 0 && signal != SIGCHLD && lifeline[1] >= 0) {
			close(lifeline[1]);
			lifeline[1] = -1;
		}
	}
	return status;
}

int main(int argc, char **argv)
{
	options_parse(argc, argv);
	check_share();
	limit_descriptors();
	if (options.check_only)
		return EXIT_SUCCESS;
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGIO, SIG_IGN); /* for a lease that is broken: see writers.h */
	signal(SIGCHLD, SIG_DFL);
	log_start();

	int listener = options.socket_path ? make_socket() : options.fd;

	statistics_open();
	sandbox_prepare();

	int status = supervise(listener);

	statistics_close();
	if (options.socket_path) {
		unlink(options.socket_path);
		unlink(pid_path);
	}
	if (WIFSIGNALED(status))
		say(LEVEL_ERROR, "the server was ended by a signal: %s",
		    sigdescr_np(WTERMSIG(status)));
	/* Not exit(): after the server, no process can be made in its namespace, as a sanitizer
	 * would. */
	_exit(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
}
