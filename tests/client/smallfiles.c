/* SPDX-License-Identifier: BSD-3-Clause */
/* smallfiles DIR COUNT: makes so many files of 1 KiB, stats and removes them, and prints the
 * seconds. */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static int make(const char *name)
{
	static const char data[1024];
	int fd = open(name, O_WRONLY | O_CREAT | O_EXCL, 0644);

	return fd < 0 || write(fd, data, sizeof(data)) != sizeof(data) || close(fd);
}

static int look(const char *name)
{
	struct stat status;

	return stat(name, &status) || status.st_size != 1024;
}

int main(int argc, char **argv)
{
	int (*const steps[])(const char *name) = { make, look, unlink };
	struct timespec start, end;
	char name[32];

	if (argc != 3 || chdir(argv[1]))
		errx(2, "usage: smallfiles DIR COUNT");

	long count = strtol(argv[2], NULL, 10);

	clock_gettime(CLOCK_MONOTONIC, &start);
	for (size_t step = 0; step < sizeof(steps) / sizeof(*steps); step++) {
		for (long i = 0; i < count; i++) {
			snprintf(name, sizeof(name), "small-%ld", i);
			if (steps[step](name))
				err(1, "%s", name);
		}
	}
	clock_gettime(CLOCK_MONOTONIC, &end);
	printf("%f\n",
	       (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec) / 1e9);
	return 0;
}
