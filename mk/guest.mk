# The guest's module for each of Debian's kernels, and the images that tests boot it in.
# Debian 13's own is in build/guest, and each of the others in build/guest-NAME.

OTHER_KERNELS := 5.10 6.1 newest
GUEST_SOURCES := $(wildcard guest/Kbuild guest/Makefile guest/*.c guest/*/*.[ch]) guest/compat/probe
GUEST_IMAGE_INPUTS := guest/system/modprobe.conf $(wildcard tests/harness/guest-*)

kernel_tree = $(or $(shell mk/kernel $1),$(error kernel $1 is missing))

# $(call kbuild,FOLDER,KERNEL_TREE,FLAGS). Until Linux 6.13 a module is built only beside its
# sources, so the folder gets links to them.
define kbuild
@mkdir -p $1 && cp -rsf $(CURDIR)/guest/. $1
$(Q)+PATH=$$PATH:$2/usr/bin $(MAKE) $(if $(V),,-s) -C $2/build M=$(CURDIR)/$1 \
	CONFIG_DEBUG_INFO_BTF_MODULES= W=1 KCFLAGS=-Werror $3 modules
endef

# $(call guest_rules,FOLDER,KERNEL_NAME)
define guest_rules
$1/pvfs.ko: $$(GUEST_SOURCES) $$(INPUTS)
	$$(call show,KMOD,$$@)
	$$(call kbuild,$1,$$(call kernel_tree,$2))
	@touch $$@

$1/initramfs: $1/pvfs.ko $$(GUEST_IMAGE_INPUTS)
	$$(call show,GEN,$$@)
	$$(Q)ln -sf $$(call kernel_tree,$2)/vmlinuz $1/vmlinuz
	$$(Q)tests/harness/guest-image $$(call kernel_tree,$2) $$< $$@

$1/initramfs-stacks: $1/initramfs mk/storage-tools
	$$(call show,GEN,$$@)
	$$(Q)tests/harness/guest-image $$(call kernel_tree,$2) $1/pvfs.ko $$@ \
		$$(or $$(shell mk/storage-tools),$$(error the storage tools are missing))
endef

$(eval $(call guest_rules,build/guest,6.12))
$(foreach name,$(OTHER_KERNELS),$(eval $(call guest_rules,build/guest-$(name),$(name))))

ALL_GUESTS := build/guest $(addprefix build/guest-,$(OTHER_KERNELS))
