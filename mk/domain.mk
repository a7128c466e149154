# The storage domain: its pvfsd, its image in build/domain/, and the tests of several hosts.

includes.vhost-target/domain := -Ivhost-target/daemon -Ivhost-target/daemon/flags \
	-Ivhost-target/metrics -Ispdk-bdev-pvfs/include -Ispdk-bdev-pvfs/support -Ispdk-bdev-pvfs/spdk \
	$(SPDK_INCLUDES)
includes.vhost-target/domain/init := -iquote vhost-target/domain -Ivhost-target/daemon/flags $(SPDK_INCLUDES)

INIT_SOURCES := $(wildcard vhost-target/domain/init/*.c)
DOMAIN_SOURCES := $(wildcard vhost-target/domain/*.c) $(DAEMON_SOURCES) $(NVMF_SOURCES) \
	$(filter-out $(RBD_SOURCES),$(MODULE_SOURCES)) \
	$(addprefix vhost-target/metrics/,page.cpp storage.c)

# SPDK's pkg-config files would bring every bdev module, librbd among their libraries. Here only
# what registers itself is linked whole, and of the others only what is called.
DOMAIN_WHOLE := $(addprefix spdk_,event init accel bdev bdev_nvme sock_posix \
	$(addprefix event_,bdev accel iobuf keyring sock vmd)) rte_bus_pci rte_mempool_ring
DOMAIN_CALLED := $(addprefix spdk_,nvmf nvme vmd sock keyring notify dma thread trace \
	rpc jsonrpc json env_dpdk util log) $(addprefix rte_,eal mempool ring pci telemetry kvargs argparse log)
DOMAIN_ROOTS := spdk_nvmf_transport_tcp pcie_ops
domain_libs = -L$(SPDK)/build/lib -L$(SPDK)/dpdk/build/lib -Wl,--gc-sections,--as-needed \
	$(addprefix -u ,$(DOMAIN_ROOTS)) $(call whole,$(addprefix -l,$(DOMAIN_WHOLE) $1)) \
	-Wl,--start-group $(patsubst %,-l:lib%.a,$(DOMAIN_CALLED)) -Wl,--end-group \
	$2 $(call spdk_config,--static spdk_syslibs) -l:libprometheus-cpp-pull.so.1.0 \
	-l:libprometheus-cpp-core.so.1.0 -lstdc++ -Wl,--wrap=spdk_rpc_register_method

# As a process it can also keep pools on files.
build/bin/pvfsd-domain: $(call objects,$(DOMAIN_SOURCES)) mk/domain.mk
	$(call link,$(RELEASE),$(call domain_libs,spdk_bdev_uring))

build/asan/pvfsd-domain: $(call asan_objects,$(DOMAIN_SOURCES) tests/powercut/bdev.c) mk/domain.mk
	$(call link,$(SANITIZE),$(call domain_libs,spdk_bdev_uring spdk_bdev_delay))

SOME_OF_OPENSSL := -l:libssl.a -l:libcrypto.a -l:libz.so.1 -l:libzstd.so.1

# With the loader and libraries in their usual places, which is where the image has them.
build/domain/init: LDFLAGS := $(filter-out %$(LIBRARIES),$(LDFLAGS))
build/domain/init: $(call objects,$(filter-out %/domain/main.c,$(DOMAIN_SOURCES)) $(INIT_SOURCES)) mk/domain.mk
	$(call link,$(RELEASE),$(call domain_libs,,$(SOME_OF_OPENSSL)))

build/domain/initramfs: build/domain/init mk/domain-image mk/domain-kernel
	$(call show,GEN,$@)
	$(Q)mk/domain-image $< $(@D)

build/domain/domain.xml build/domain/network.xml: build/domain/%.xml: mk/domain-definition \
		$(wildcard ansible/roles/pvfs_domain/*/*) ansible/module_utils/pvfs/networks.py
	$(call show,GEN,$@)
	@mkdir -p $(@D)
	$(Q)mk/domain-definition $* >$@

DOMAIN_IMAGE := build/domain/initramfs build/domain/domain.xml build/domain/network.xml

.PHONY: domain-image test-cluster

domain-image: $(DOMAIN_IMAGE) build/bin/pvfsd-domain
	@ls $(addprefix build/domain/,vmlinuz initramfs state.img domain.xml network.xml)

test-cluster: $(GUEST) build/asan/pvfsd build/tests/ringcheck $(DOMAIN_IMAGE) \
		build/bin/pvfsd-domain build/asan/pvfsd-domain
	$(Q)exec env $(LIBVIRT) $(PYTEST) $(if $(LONG),--long) $(or $(TESTS),tests/cluster)

# tests/unit/test_layout.py reads their symbols.
test: $(call objects,$(DOMAIN_SOURCES) $(INIT_SOURCES))

bench: build/bin/pvfsd-domain $(DOMAIN_IMAGE)
