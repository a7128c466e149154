# The tests, the benchmarks and the demo.

includes.tests/client := -Ivhost-target/vhost
includes.tests/sim := -Ispdk-bdev-pvfs/sched -Ispdk-bdev-pvfs/include
includes.tests/unit := -Ivhost-target/ring -iquote spdk-bdev-pvfs/map
includes.tests/fuzz := $(includes.vhost-target/pvfsd) -Ivhost-target/pvfsd -Ivhost-target/share
includes.tests/scheduling := $(SPDK_INCLUDES)
includes.tests/powercut := $(SPDK_INCLUDES)
includes.tests/protocol := -Ispdk-bdev-pvfs/include $(SPDK_INCLUDES) -isystem $(SPDK)/dpdk/build/include

TEST_SOURCES := $(wildcard tests/*/*.c)
GUEST := build/bin/pvfsd build/bin/pvfs-share build/bin/rpc.py build/bin/pvfsctl build/guest/initramfs
EACH_KERNEL := $(ALL_GUESTS:%=%/initramfs)
KERNELS ?= 6.12 $(OTHER_KERNELS)
CRATES = PVFS_CRATES='$(or $(shell mk/from-crates),$(error pjdfstest and fsx are missing))'
LAB_QEMU = PVFS_LAB_QEMU='$(or $(shell mk/lab-qemu),$(error the lab has no QEMU))'
LIBVIRT = PVFS_LIBVIRT='$(or $(shell mk/libvirt),$(error libvirt and virt-install are missing))'
RELEASE1 = PVFS_RELEASE1='$(or $(shell mk/release1),$(error release 0.1.0 is not built))'
PYTHON = PATH=$$PATH:$(UNPACKED)/usr/bin PYTHONPATH=tests PYTHONDONTWRITEBYTECODE=1 \
	$(PYPI)/bin/python3
PYTEST = $(PYTHON) -m pytest

build/tests/ringload build/tests/ringcheck build/tests/fuseload build/tests/smallfiles: \
		build/tests/%: $(call objects,tests/client/%.c tests/client/frontend.c)
	$(call link,$(RELEASE))

build/tests/ring_test: $(call asan_objects,tests/unit/ring_test.c $(RING_SOURCES))
	$(call link,$(SANITIZE),-lcmocka)

MAP_SOURCES := $(wildcard spdk-bdev-pvfs/map/*.c)

build/tests/map_test: $(call asan_objects,tests/unit/map_test.c $(MAP_SOURCES))
	$(call link,$(SANITIZE),-lcmocka)

build/tests/map_memory: $(call objects,tests/unit/map_memory.c $(MAP_SOURCES))
	$(call link,$(RELEASE))

build/tests/simulate: $(call objects,$(wildcard tests/sim/*.c spdk-bdev-pvfs/sched/*.c))
	$(call link,$(RELEASE),-lm)

# SPDK is not instrumented, so its messages get a wrapper that shows their order to the sanitizer.
THREADS := -O1 -fsanitize=thread -Wno-tsan
build/tsan/obj/%.o: % $(INPUTS) mk/host.mk
	$(call compile,$(THREADS))

build/tsan/pvfsd: LDFLAGS += $(foreach name,thread_send_msg for_each_channel for_each_channel_continue \
	io_channel_iter_get_ctx,-Wl,--wrap=spdk_$(name))
build/tsan/pvfsd: $(call objects_in,build/tsan,$(PVFSD_SOURCES) tests/scheduling/tsan.c)
	$(call link,$(THREADS),$(PVFSD_LIBS))

build/tests/long_naps.so: $(call objects,tests/scheduling/long_naps.c)
	$(call link,$(RELEASE) -shared)

# An SPDK program that is not pvfsd, with the module linked in as a stranger would link it.
build/tests/other_app: $(call objects,tests/protocol/other_app.c) build/lib/libspdk_bdev_pvfs.a
	$(call link,$(RELEASE),$(call whole,build/lib/libspdk_bdev_pvfs.a) \
		$(call spdk_libs,event event_bdev env_dpdk sock_posix bdev_malloc))

FUZZERS := build/fuzz/ring build/fuzz/message build/fuzz/fuse
FUZZ_SECONDS ?= 600

build/fuzz/ring: $(RING_SOURCES) vhost-target/pvfsd/blk.c
build/fuzz/message: $(VHOST_SOURCES)
build/fuzz/fuse: vhost-target/share/decode.c vhost-target/share/versions.c vhost-target/ring/chain.c
$(FUZZERS): build/fuzz/%: tests/fuzz/%.c $(wildcard vhost-target/*/*.h) $(INPUTS)
	$(call show,LINK,$@)
	@mkdir -p $@.corpus
	$(Q)clang $(CFLAGS) $(SANITIZE) -fsanitize=fuzzer $(includes.tests/fuzz) -o $@ \
		$(filter %.c,$^) $(SPDK)/build/lib/libspdk_util.a

fuzz-%: build/fuzz/%
	$< -max_total_time=$(FUZZ_SECONDS) -timeout=20 -artifact_prefix=$<. $<.corpus 2>$<.log || \
		{ tail -n 50 $<.log; false; }
	@tail -n 2 $<.log

build/bin/peer-spdk-vhost: $(INPUTS) mk/host.mk
	$(call show,LINK,$@)
	@mkdir -p $(@D)
	$(Q)$(CC) $(LDFLAGS) -o $@ $(SPDK)/app/vhost/vhost.o $(call spdk_libs,$(PEER_MODULES))

PEER_MODULES := $(SPDK_MODULES) bdev_lvol event_vhost_blk event_vhost_scsi

.PHONY: test test-kernels test-upgrade test-conformance fuzz bench demo dashboards

dashboards:
	$(Q)env $(PYTHON) grafana/generate.py grafana/dashboards
	$(Q)cp -r grafana/dashboards grafana/provisioning grafana/rules.yml ansible/roles/pvfs_monitoring/files

fuzz: $(patsubst build/fuzz/%,fuzz-%,$(FUZZERS))

# These count no kicks of a guest and read no CPU time, so several of them can run at once.
PARALLEL := $(addprefix tests/,storage mirror protocol powercut sim unit fuzz) \
	$(filter-out %/test_readme.py,$(wildcard tests/deploy/test_*.py))
RUN_TESTS = env $(CRATES) $(LAB_QEMU) $(LIBVIRT) $(PYTEST) $(if $(LONG),--long)
RUN_ALL = $(RUN_TESTS) $(if $(LONG),,-m 'not slow')

test: all collection $(GUEST) $(EACH_KERNEL) build/guest/initramfs-stacks build/asan/pvfsd build/tsan/pvfsd build/bin/peer-spdk-vhost $(FUZZERS) \
		build/asan/pvfs-share $(addprefix build/tests/,ringload ringcheck ring_test other_app simulate \
		map_test map_memory smallfiles long_naps.so)
ifdef TESTS
	$(Q)exec $(RUN_TESTS) $(TESTS)
else
	$(Q)$(RUN_ALL) --numprocesses=3 --dist=loadfile $(PARALLEL); first=$$?; \
		$(RUN_ALL) $(PARALLEL:%=--ignore-glob='%*') && exit $$first
endif

test-kernels: $(GUEST) $(ALL_GUESTS:%=%/initramfs-stacks) build/asan/pvfsd build/asan/pvfs-share \
		$(addprefix build/tests/,ringload ringcheck smallfiles)
	$(Q)failed=; for kernel in $(KERNELS); do \
		suites=tests/vm; [ $$kernel != newest ] || suites="$$suites tests/conformance"; \
		echo "==> Linux $$kernel"; \
		env PVFS_KERNEL=$$kernel $(CRATES) $(PYTEST) $(if $(LONG),--long) \
			--ignore=tests/vm/test_kernels.py $(or $(TESTS),$$suites) || failed="$$failed $$kernel"; \
	done; [ -z "$$failed" ] || { echo "failed on:$$failed"; false; }

test-conformance: $(GUEST)
	$(Q)exec env $(CRATES) $(PYTEST) --long -rP $(or $(TESTS),tests/conformance)

test-upgrade: deb $(GUEST) build/tests/ringcheck build/tests/ringload
	$(Q)exec env $(RELEASE1) $(LAB_QEMU) $(PYTEST) $(or $(TESTS),tests/upgrade)

bench: $(GUEST) $(EACH_KERNEL) build/bin/peer-spdk-vhost \
		$(addprefix build/tests/,ringload ringcheck simulate fuseload smallfiles map_memory)
	$(Q)exec env $(LAB_QEMU) $(PYTHON) -m bench $(BENCH)

demo: $(GUEST)
	$(Q)exec env $(PYTHON) -m bench.demo $(if $(STAY),--stay)
