# SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
# Builds and installs the module inside a guest, against its running kernel.

RELEASE ?= $(shell uname -r)
KDIR ?= /lib/modules/$(RELEASE)/build
KBUILD = $(MAKE) -C $(KDIR) M=$(CURDIR)

.PHONY: modules dkms clean install

# A kernel that is newer than this source may have changed what the file system needs.
modules:
	+$(KBUILD) modules || $(KBUILD) PVFS_PARTS=block modules

dkms:
	+$(MAKE) modules || $(KBUILD) PVFS_PARTS=none modules

clean:
	+$(KBUILD) clean

install: modules
	install -D -m 644 pvfs.ko $(DESTDIR)/lib/modules/$(RELEASE)/updates/pvfs.ko
	install -D -m 644 system/modprobe.conf $(DESTDIR)/etc/modprobe.d/pvfs.conf
	$(if $(DESTDIR),,depmod $(RELEASE))
