/* SPDX-License-Identifier: BSD-3-Clause */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <termios.h>
#include <unistd.h>

#include "domain.h"
#include "init.h"

#define STATE_DISK "/dev/vda"
#define NVME_CLASS "0x010802"
#define ONLY_DATA (MS_NOSUID | MS_NOEXEC)

#define HUGEPAGE_MIB 2
#define MIN_MEMORY_MIB 900

static void mount_at(const char *source, const char *place, const char *type, unsigned long flags,
		     const char *options)
{
	if (mount(source, place, type, flags, options))
		err(EXIT_FAILURE, "cannot mount %s at %s", source, place);
}

static bool put(const char *folder, const char *name, const char *text)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", folder, name);

	int fd = open(path, O_WRONLY | O_CLOEXEC);
	bool written = fd >= 0 && write(fd, text, strlen(text)) >= 0;

	if (fd >= 0)
		close(fd);
	return written;
}

static void set(const char *folder, const char *name, const char *text)
{
	if (!put(folder, name, text))
		err(EXIT_FAILURE, "cannot write %s to %s/%s", text, folder, name);
}

/* Their names give the order. */
static void load_modules(void)
{
	glob_t found;

	if (glob("/modules/*.ko", 0, NULL, &found))
		errx(EXIT_FAILURE, "the image has no modules");
	for (size_t i = 0; i < found.gl_pathc; i++) {
		int fd = open(found.gl_pathv[i], O_RDONLY | O_CLOEXEC);

		if (fd < 0 || syscall(SYS_finit_module, fd, "", 0))
			err(EXIT_FAILURE, "cannot load %s: is the kernel that of this image?",
			    found.gl_pathv[i]);
		close(fd);
	}
	globfree(&found);
	set("/proc/sys/kernel", "modules_disabled", "1");
	put("/proc/sys/kernel", "kexec_load_disabled", "1");
}

/*
 * Linux clears a page as it is reserved, so most are only made when they are wanted. A third of the
 * memory stays for sockets' buffers, pools' metadata and the kernel.
 */
static void reserve_hugepages(void)
{
	struct sysinfo memory = { 0 };
	char pages[32];

	sysinfo(&memory);

	unsigned long mib = memory.totalram * memory.mem_unit >> 20;

	if (mib < MIN_MEMORY_MIB)
		errx(EXIT_FAILURE, "the domain needs 1 GiB of memory");
	snprintf(pages, sizeof(pages), "%d", DOMAIN_HUGEPAGE_MIB / HUGEPAGE_MIB);
	set("/proc/sys/vm", "nr_hugepages", pages);
	snprintf(pages, sizeof(pages), "%lu", (mib * 2 / 3 - DOMAIN_HUGEPAGE_MIB) / HUGEPAGE_MIB);
	set("/proc/sys/vm", "nr_overcommit_hugepages", pages);
}

static bool is_nvme(const char *class_path)
{
	char class[sizeof(NVME_CLASS)] = "";
	int fd = open(class_path, O_RDONLY | O_CLOEXEC);
	bool known = fd >= 0 && read(fd, class, sizeof(class) - 1) > 0;

	if (fd >= 0)
		close(fd);
	return known && strcmp(class, NVME_CLASS) == 0;
}

/* Not for vfio, which would need an emulated IOMMU. The host's real one confines the drive to us.
 */
static void take_drives(void)
{
	glob_t found;

	if (glob("/sys/bus/pci/devices/*/class", 0, NULL, &found))
		return;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		if (!is_nvme(found.gl_pathv[i]))
			continue;

		const char *device = dirname(found.gl_pathv[i]),
			   *address = strrchr(device, '/') + 1;

		set(device, "driver_override", "uio_pci_generic");
		put(device, "driver/unbind", address);
		if (put("/sys/bus/pci/drivers/uio_pci_generic", "bind", address))
			warnx("there is an NVMe controller at %s", address);
		else
			warnx("cannot take the NVMe controller at %s", address);
	}
	globfree(&found);
}

void system_start(void)
{
	mount_at("proc", "/proc", "proc", ONLY_DATA | MS_NODEV, NULL);
	mount_at("sysfs", "/sys", "sysfs", ONLY_DATA | MS_NODEV, NULL);
	mount_at("devtmpfs", "/dev", "devtmpfs", ONLY_DATA, NULL);
	mount_at("tmpfs", "/run", "tmpfs", ONLY_DATA | MS_NODEV, "mode=0700");
	mount_at("tmpfs", "/var/tmp", "tmpfs", ONLY_DATA | MS_NODEV, "mode=0700");
	mount_at("hugetlbfs", "/hugepages", "hugetlbfs", ONLY_DATA | MS_NODEV, NULL);
	mount_at("rootfs", "/", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL);

	load_modules();
	reserve_hugepages();
	take_drives();
	/* After an error, a reboot and the journal's replay leave what was last made durable. */
	if (mount(STATE_DISK, STATE_DIR, "ext4", ONLY_DATA | MS_NODEV | MS_NOATIME, "errors=panic"))
		err(EXIT_FAILURE, "the first virtio disk must be a writable copy of state.img");
}

void system_power_off(void)
{
	/* pvfsd still holds its lock file, so the disk cannot be unmounted. */
	sync();
	warnx("powering off");
	tcdrain(STDERR_FILENO);
	reboot(RB_POWER_OFF);
	err(EXIT_FAILURE, "cannot power off");
}
