# SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
# Builds and installs the module inside a guest, against its running kernel.

RELEASE ?= $(shell uname -r)
KDIR ?= /lib/modules/$(RELEASE)/build

.PHONY: modules clean install

modules clean:
	$(MAKE) -C $(KDIR) M=$(CURDIR) $@

install: modules
	install -D -m 644 pvfs.ko $(DESTDIR)/lib/modules/$(RELEASE)/updates/pvfs.ko
	install -D -m 644 system/modprobe.conf $(DESTDIR)/etc/modprobe.d/pvfs.conf
	$(if $(DESTDIR),,depmod $(RELEASE))
