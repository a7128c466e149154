/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * For pvfsd under ASan, which the tests start thousands of times. Without hugepages, DPDK
 * takes its memory from a memfd, whose page faults are half of a start and a stop. This has it take
 * private memory, in transparent hugepages.
 */
#include <errno.h>
#include <rte_memory.h>
#include <string.h>
#include <sys/mman.h>

int __real_memfd_create(const char *name, unsigned int flags);
int __wrap_memfd_create(const char *name, unsigned int flags);
int __real_rte_eal_init(int argc, char **argv);
int __wrap_rte_eal_init(int argc, char **argv);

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
	int rc = __real_rte_eal_init(argc, argv);

	if (rc >= 0)
		rte_memseg_list_walk(ask_for_hugepages, NULL);
	return rc;
}
