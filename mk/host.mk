# The host's programs, optimised in build/ and with ASan and UBSan in build/asan/.

CC := gcc
CFLAGS := -std=gnu11 -Wmissing-prototypes -g -D_GNU_SOURCE -DPVFS_VERSION='"$(VERSION)"' -march=x86-64-v2 -pthread \
	-Wall -Wextra -Werror -Wshadow -Wformat=2 -Wvla -Wno-unused-parameter \
	-fno-strict-aliasing -fstack-protector-strong
CXXFLAGS := -std=gnu++17 $(filter-out -std=% -Wmissing-prototypes -Wshadow,$(CFLAGS))
flags = $(if $(filter %.cpp,$1),$(CXXFLAGS),$(CFLAGS)) $(call includes,$1)
RELEASE := -O2 -mprfchw -DNDEBUG -D_FORTIFY_SOURCE=3 -flto=auto -ffat-lto-objects
SANITIZE := -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

# Programs built in a Debian 13 root take their loader and libraries from it, and so run on the
# machine as they are.
LOADER := $(PVFS_ROOT)/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2
LIBRARIES := $(PVFS_ROOT)/usr/lib/x86_64-linux-gnu
LDFLAGS := -pthread -Wl,-z,relro,-z,now,-z,noexecstack
ifdef PVFS_ROOT
LDFLAGS += -Wl,--dynamic-linker=$(LOADER),--disable-new-dtags,-rpath,$(LIBRARIES)
# Ceph's libraries have a search path of their own, which turns ours off for all that they need.
# So a program that links them asks for those itself, last, lest they replace a static library.
NEEDED_BY_CEPH = -Wl,--no-as-needed,-rpath,$(LIBRARIES)/ceph \
	$(filter /%,$(shell ldd /usr/lib/x86_64-linux-gnu/librbd.so.1 | grep -F '=>')) -Wl,--as-needed
endif

# Dependencies point one way: a folder sees only the headers listed for it.
SPDK_INCLUDES := -isystem $(SPDK)/build/include
includes.vhost-target/ring :=
includes.vhost-target/vhost := -Ivhost-target/ring
includes.vhost-target/daemon/flags :=
includes.vhost-target/share := -Ivhost-target/ring -Ivhost-target/vhost -Ivhost-target/daemon/flags \
	-Ivhost-target/share/public -Iguest/protocol
includes.vhost-target/metrics := -Ivhost-target/share/public -Ispdk-bdev-pvfs/include $(SPDK_INCLUDES) \
	-isystem $(UNPACKED)/usr/include
includes.vhost-target/daemon := -Ivhost-target/daemon/flags -Ivhost-target/metrics \
	-Ispdk-bdev-pvfs/include $(SPDK_INCLUDES)
includes.vhost-target/pvfsd := -Iguest/protocol -Ivhost-target/daemon/flags \
	-Ivhost-target/ring -Ivhost-target/vhost -Ivhost-target/metrics \
	-Ivhost-target/share/public -Ivhost-target/daemon -Ispdk-bdev-pvfs/include $(SPDK_INCLUDES)
includes.spdk-bdev-pvfs := -Ispdk-bdev-pvfs -Ispdk-bdev-pvfs/include $(SPDK_INCLUDES) \
	-isystem $(SPDK)/include
includes.spdk-bdev-pvfs/layers/crypt := $(includes.spdk-bdev-pvfs) -isystem $(SPDK)/isa-l-crypto/include
includes.spdk-bdev-pvfs/spdk := $(SPDK_INCLUDES) -isystem $(SPDK)/include -isystem $(SPDK)/lib
includes.spdk-bdev-pvfs/map := -iquote spdk-bdev-pvfs/map
includes.spdk-bdev-pvfs/sched := -Ispdk-bdev-pvfs/include
includes = $(or $(includes.$(patsubst %/,%,$(dir $1))),$(includes.$(firstword $(subst /, ,$1))))

# Only the storage domain links SPDK's NVMe-oF target, and it alone has no librbd.
NVMF_SOURCES := $(wildcard spdk-bdev-pvfs/spdk/nvmf_*.c)
RBD_SOURCES := $(wildcard spdk-bdev-pvfs/remote/rbd/*.c)
MODULE_SOURCES := $(filter-out $(NVMF_SOURCES),$(wildcard spdk-bdev-pvfs/*/*.c spdk-bdev-pvfs/*/*/*.c))
RING_SOURCES := $(wildcard vhost-target/ring/*.c)
VHOST_SOURCES := $(wildcard vhost-target/vhost/*.c) $(RING_SOURCES)
FLAG_SOURCES := vhost-target/daemon/flags/flags.c
DAEMON_SOURCES := $(wildcard vhost-target/daemon/*.c) $(FLAG_SOURCES)
PVFSD_SOURCES := $(wildcard vhost-target/pvfsd/*.c vhost-target/metrics/*.c*) \
	$(VHOST_SOURCES) $(DAEMON_SOURCES) $(MODULE_SOURCES)
SHARE_SOURCES := $(wildcard vhost-target/share/*.c) $(VHOST_SOURCES) $(FLAG_SOURCES)

objects_in = $(patsubst %,$1/obj/%.o,$2)
objects = $(call objects_in,build,$1)
asan_objects = $(call objects_in,build/asan,$1)

# Modules and RPC methods register themselves in constructors, so their archives are linked whole.
SPDK_MODULES := event event_bdev event_scheduler env_dpdk env_dpdk_rpc sock_posix event_keyring keyring_file \
	$(addprefix bdev_,malloc null aio uring nvme passthru delay error split gpt raid)
spdk_config = $(shell PKG_CONFIG_PATH=$(SPDK)/build/lib/pkgconfig pkgconf --libs $1)
whole = -Wl,--whole-archive,-Bstatic $1 -Wl,--no-whole-archive,-Bdynamic
spdk_libs = $(call whole,$(call spdk_config,$(addprefix spdk_,$1))) \
	-Wl,--as-needed $(call spdk_config,--static spdk_syslibs) $(NEEDED_BY_CEPH)

PVFSD_LIBS = $(call spdk_libs,$(SPDK_MODULES)) -l:libprometheus-cpp-pull.so.1.0 \
	-l:libprometheus-cpp-core.so.1.0 -lstdc++ -lacl -Wl,--wrap=spdk_rpc_register_method \
	-Wl,--wrap=spdk_nvme_ctrlr_register_timeout_callback,--wrap=spdk_nvme_ctrlr_disconnect \
	-Wl,--wrap=io_uring_queue_init
SHARE_LIBS := -luring -lseccomp -lcap-ng

CCACHE := CCACHE_DIR="$$PVFS_CACHE/objects" CCACHE_MAXSIZE=1G ccache

define compile
$(call show,CC,$@)
@mkdir -p $(@D)
$(Q)$(CCACHE) $(CC) $(call flags,$<) $1 -fdebug-prefix-map="$$PVFS_TOP"=. -MMD -MP -c -o $@ $<
endef

define link
$(call show,LINK,$@)
@mkdir -p $(@D)
$(Q)$(CC) $(CFLAGS) $1 $(LDFLAGS) -o $@ $(filter %.o,$^) $2
endef

build/obj/%.o: % $(INPUTS) mk/host.mk debian/changelog
	$(call compile,$(RELEASE))

build/asan/obj/%.o: % $(INPUTS) mk/host.mk debian/changelog
	$(call compile,$(SANITIZE))

build/bin/pvfsd: $(call objects,$(PVFSD_SOURCES))
	$(call link,$(RELEASE),$(PVFSD_LIBS))

build/asan/pvfsd: LDFLAGS += -Wl,--wrap=memfd_create,--wrap=nanosleep,--wrap=rte_eal_init
build/asan/pvfsd: $(call asan_objects,$(PVFSD_SOURCES) tests/powercut/bdev.c tests/protocol/quick_start.c)
	$(call link,$(SANITIZE),$(PVFSD_LIBS))

build/bin/pvfs-share: $(call objects,$(SHARE_SOURCES))
	$(call link,$(RELEASE),$(SHARE_LIBS))

build/asan/pvfs-share: $(call asan_objects,$(SHARE_SOURCES))
	$(call link,$(SANITIZE),$(SHARE_LIBS))

build/lib/libspdk_bdev_pvfs.a: $(call objects,$(MODULE_SOURCES))
	$(call show,AR,$@)
	@mkdir -p $(@D)
	$(Q)rm -f $@ && gcc-ar qcs $@ $^

build/bin/spdk_top: $(INPUTS) mk/host.mk
	$(call show,LINK,$@)
	@mkdir -p $(@D)
	$(Q)$(CC) -O2 -D_GNU_SOURCE $(SPDK_INCLUDES) $(LDFLAGS) -o $@ $(SPDK)/app/spdk_top/spdk_top.c \
		-L$(SPDK)/build/lib $(foreach name,rpc jsonrpc json util log,-l:libspdk_$(name).a) \
		-Wl,--as-needed $(call spdk_config,--static spdk_syslibs) $(call spdk_config,menu panel ncurses)

includes.vhost-target/selftest := -m32 -ffreestanding -mgeneral-regs-only -fno-pic -fno-stack-protector

build/lib/selftest-guest: vhost-target/selftest/guest.c $(INPUTS) mk/host.mk
	$(call show,LINK,$@)
	@mkdir -p $(@D)
	$(Q)$(CC) $(call flags,$<) -O2 -nostdlib -static -Wl,-Ttext-segment=0x100000,-z,noseparate-code -o $@ $<

# A copy with its bytecode, or each start would compile it.
build/lib/python: $(wildcard vhost-target/pvfsctl/*.py) $(INPUTS)
	$(call show,GEN,$@)
	$(Q)rm -rf $@ && mkdir -p $@/pvfsctl && cp $(filter %.py,$^) $@/pvfsctl
	$(Q)cp -r $(SPDK)/python/spdk $(SPDK)/scripts/rpc.py $@ && python3 -m compileall -q $@

build/bin/rpc.py: MODULE := pvfsctl.rpc
build/bin/pvfsctl: MODULE := pvfsctl.main
build/bin/rpc.py build/bin/pvfsctl: mk/python-launcher debian/changelog $(INPUTS) build/lib/python \
		| build/lib/selftest-guest
	$(call show,GEN,$@)
	@mkdir -p $(@D)
	$(Q)mk/python-launcher $(MODULE) $(VERSION) $@ "$$PVFS_TOP/build/lib/selftest-guest" \
		"$$PVFS_TOP/build/lib/python"

-include $(shell find build -name '*.d' -path '*/obj/*' 2>/dev/null)
