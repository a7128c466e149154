/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * For pvfsd under ASan, which the tests start thousands of times. Without hugepages, DPDK
 * takes its memory from a memfd, whose page faults are half of a start and a stop. This has it take
 * private memory, in transparent hugepages. It also shortens the sleep by which DPDK times the TSC.
 */
#include <errno.h>
#include <rte_memory.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

int __real_memfd_create(const char *name, unsigned int flags);
int __wrap_memfd_create(const char *name, unsigned int flags);
int __real_nanosleep(const struct timespec *length, struct timespec *left);
int __wrap_nanosleep(const struct timespec *length, struct timespec *left);
int __real_rte_eal_init(int argc, char **argv);
int __wrap_rte_eal_init(int argc, char **argv);

static _Thread_local bool dpdk_is_starting;

int __wrap_nanosleep(const struct timespec *length, struct timespec *left)
{
	static const struct timespec brief = { .tv_nsec = 20000000 };

	return __real_nanosleep(dpdk_is_starting ? &brief : length, left);
}

int __wrap_memfd_create(const char *name, unsigned int flags)
{
	if (strcmp(name, "nohuge") != 0)
		return __real_memfd_create(name, flags);
	errno = ENOSYS;
	return -1;
}

static int ask_for_hugepages(const struct rte_memseg_list *list, void *unused)
{
	madvise(list->base_va, list->len, MADV_HUGEPAGE);
	return 0;
}

int __wrap_rte_eal_init(int argc, char **argv)
{
	int rc;

	dpdk_is_starting = true;
	rc = __real_rte_eal_init(argc, argv);
	dpdk_is_starting = false;
	if (rc >= 0)
		rte_memseg_list_walk(ask_for_hugepages, NULL);
	return rc;
}
