/* SPDX-License-Identifier: BSD-3-Clause */
#include "exits.h"

#include "reasons.h"
#include "spdk/util.h"

#define KVM_STATISTICS "/sys/kernel/debug/kvm"

/* One QEMU, or a few while volumes of several carry the same VM's name. */
#define MAX_PROCESSES 16

static const struct metric exits = { METRIC_COUNTER, "pvfs_vm_exits_total",
				     "The VM's exits to KVM, for any cause." };
static const struct metric exit_kinds = {
	METRIC_COUNTER, "pvfs_vm_exit_kinds_total",
	"Exits of the kinds that KVM counts. A kick is none of them."
};
static const struct metric exit_reasons = { METRIC_COUNTER, "pvfs_vm_exit_reasons_total",
					    "Exits by the CPU's own reason, since tracing began." };
static const struct metric exits_unavailable = { METRIC_GAUGE, "pvfs_vm_exits_unavailable",
						 "Why a VM has no counts of exits. Always 1." };
static const struct metric reasons_unavailable = {
	METRIC_GAUGE, "pvfs_exit_reasons_unavailable",
	"Why exits' reasons are not counted. Always 1."
};

/* Each has a file KIND_exits. */
static const char *const kinds[] = { "halt",	   "io",	 "mmio",	"irq",
				     "irq_window", "nmi_window", "request_irq", "signal" };

struct vm_exits {
	pid_t processes[MAX_PROCESSES];
	unsigned int process_count;
	bool connected;
	uint64_t total, of_kind[SPDK_COUNTOF(kinds)];
};

/* KVM names a VM's folder PID-FD. */
struct folders {
	struct dirent **entries;
	int count, error;
};

static void find_processes(const struct pvfs_inventory *inventory, const struct pvfs_vm_facts *vm,
			   struct vm_exits *found)
{
	for (unsigned int i = 0; i < inventory->volume_count; i++) {
		const struct pvfs_counters *counters = inventory->volumes[i].counters;

		if (inventory->volumes[i].vm != vm || !counters->connected)
			continue;

		pid_t process = counters->client;
		unsigned int at = 0;

		while (at < found->process_count && found->processes[at] != process)
			at++;
		if (process && at == found->process_count && at < MAX_PROCESSES)
			found->processes[found->process_count++] = process;
		found->connected = true;
	}
}

static int add_statistic(const char *folder, const char *prefix, const char *name, uint64_t *sum)
{
	char path[PATH_MAX], text[32] = "";

	snprintf(path, sizeof(path), KVM_STATISTICS "/%s/%s%s", folder, prefix, name);

	int fd = open(path, O_RDONLY | O_CLOEXEC);
	int rc = fd < 0 || read(fd, text, sizeof(text) - 1) < 0 ? -errno : 0;

	if (fd >= 0)
		close(fd);
	*sum += strtoull(text, NULL, 10);
	return rc;
}

static const char *cause_of(int error)
{
	return error == EACCES || error == EPERM ? "permission_denied" : "unreadable";
}

/* Returns NULL, or why there are no figures. */
static const char *read_exits(const struct folders *folders, struct vm_exits *vm)
{
	const char *why = vm->process_count ? "not_a_kvm_guest" : "other_pid_namespace";

	if (!vm->connected)
		return "not_connected";
	if (folders->error)
		return folders->error == ENOENT ? "no_kvm_in_debugfs" : cause_of(folders->error);

	for (int i = 0; i < folders->count; i++) {
		const char *folder = folders->entries[i]->d_name;
		long owner = strtol(folder, NULL, 10);
		unsigned int at = 0;

		while (at < vm->process_count && vm->processes[at] != owner)
			at++;
		if (at == vm->process_count)
			continue;

		int rc = add_statistic(folder, "", "exits", &vm->total);

		for (size_t kind = 0; kind < SPDK_COUNTOF(kinds) && !rc; kind++)
			rc = add_statistic(folder, kinds[kind], "_exits", &vm->of_kind[kind]);
		if (rc)
			return cause_of(-rc);
		why = NULL;
	}
	return why;
}

static void add_reasons(struct page *page, const char *name, const struct vm_exits *vm,
			const struct reasons *reasons)
{
	struct reason_count counts[MAX_REASONS];
	size_t count = reasons_of(reasons, vm->processes, vm->process_count, counts);

	for (size_t i = 0; i < count; i++)
		page_add(page, &exit_reasons, LABELS("vm", name, "reason", counts[i].name),
			 (double)counts[i].exits);
}

void exit_metrics(struct page *page, const struct pvfs_inventory *inventory, bool with_reasons)
{
	struct reasons *reasons = NULL;
	struct folders folders = { 0 };
	int rc = with_reasons ? reasons_read(&reasons) : 0;

	if (rc)
		page_add(page, &reasons_unavailable,
			 LABELS("reason", rc == -ENOENT ? "no_tracepoint" : cause_of(-rc)), 1);
	folders.count = scandir(KVM_STATISTICS, &folders.entries, NULL, NULL);
	folders.error = folders.count < 0 ? errno : 0;

	for (unsigned int i = 0; i < inventory->vm_count; i++) {
		const char *name = inventory->vms[i].name;
		struct vm_exits vm = { 0 };

		find_processes(inventory, &inventory->vms[i], &vm);

		const char *why = read_exits(&folders, &vm);

		if (why)
			page_add(page, &exits_unavailable, LABELS("vm", name, "reason", why), 1);
		else
			page_add(page, &exits, LABELS("vm", name), (double)vm.total);
		for (size_t kind = 0; kind < SPDK_COUNTOF(kinds) && !why; kind++)
			page_add(page, &exit_kinds, LABELS("vm", name, "kind", kinds[kind]),
				 (double)vm.of_kind[kind]);
		if (reasons)
			add_reasons(page, name, &vm, reasons);
	}

	for (int i = 0; i < folders.count; i++)
		free(folders.entries[i]);
	free(folders.entries);
	reasons_free(reasons);
}
