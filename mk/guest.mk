# The guest's module, built against Debian 13's kernel, and the image that tests boot it in.

GUEST_SOURCES := $(wildcard guest/Kbuild guest/*.c guest/*/*.[ch])

# Linux 6.12 builds a module only beside its sources, so $1 gets links to them.
define kbuild
@mkdir -p $1 && cp -rsf $(CURDIR)/guest/. $1
$(Q)+$(MAKE) $(if $(V),,-s) -C $(KERNEL)/build M=$(CURDIR)/$1 CONFIG_DEBUG_INFO_BTF_MODULES= \
	W=1 KCFLAGS=-Werror $2 modules
endef

build/guest/pvfs.ko: $(GUEST_SOURCES) $(INPUTS)
	$(call show,KMOD,$@)
	$(call kbuild,build/guest)
	@touch $@

build/guest/initramfs: build/guest/pvfs.ko guest/system/modprobe.conf $(wildcard tests/harness/guest-*)
	$(call show,GEN,$@)
	$(Q)ln -sf $(KERNEL)/vmlinuz build/guest/vmlinuz
	$(Q)tests/harness/guest-image $(KERNEL) $< $@
