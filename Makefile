# The targets that people call. Each runs mk/build.mk on Debian 13, by way of mk/platform.

TARGETS := all deb rpm collection domain-image demo test test-kernels test-lab test-upgrade test-conformance test-cluster fuzz lint format bench dashboards

.PHONY: $(TARGETS) goals release-check clean help

$(TARGETS): goals ; @:

GOALS := $(filter $(TARGETS),$(or $(MAKECMDGOALS),all))
BUILD := mk/platform make --no-print-directory -f mk/build.mk
# The tests need root. Another user builds for them first, and only runs them through sudo.
THROUGH_SUDO := $(if $(filter 0,$(shell id -u)),,$(filter test%,$(GOALS)))

goals:
	@$(if $(filter test-lab,$(MAKECMDGOALS)),mk/lab-images >/dev/null)
	@$(if $(filter test,$(MAKECMDGOALS)),mk/machine-qemu)
	+@$(BUILD) $(GOALS) $(if $(THROUGH_SUDO),PYTEST=true)
	@$(if $(THROUGH_SUDO),mk/as-root $(BUILD) $(THROUGH_SUDO))

release-check:
	@set -f; mk/release-check $(CHECKS)

clean:
	rm -rf build

help:
	@echo 'make          build pvfsd, pvfs-share, pvfsctl, rpc.py and the guest module, in build/'
	@echo 'make deb      build the Debian packages, in build/deb/'
	@echo 'make rpm      build the guest driver as an RPM, in build/rpm/'
	@echo 'make collection   build the Ansible collection, with those packages, in build/collection/'
	@echo 'make domain-image   build the storage domain, in build/domain/'
	@echo 'make demo     boot a guest on a volume, and compare the two drivers'
	@echo '              STAY=1 then keeps it under load, for a look at its metrics'
	@echo 'make test     run the tests; TESTS="tests/vm -k unplug" picks some'
	@echo '              LONG=1 runs the slowest too, and the crash and outage tests at full length'
	@echo 'make test-kernels   run all tests of guests on each kernel; KERNELS="5.10 6.1" picks some'
	@echo 'make test-lab deploy to an emulated host with NVMe, KVM and libvirt, and count exits'
	@echo '              STAGES="running exits" picks some, which start from saved disks'
	@echo 'make test-upgrade   run release 0.1.0 at either end, and a week on an NVMe host that begins with it'
	@echo 'make test-conformance   run all of pjdfstest and fsx on shares, in each cache mode'
	@echo 'make test-cluster   run the tests of several hosts, on loopback'
	@echo 'make fuzz     run each fuzzer for FUZZ_SECONDS (600)'
	@echo 'make lint     run the checkers; make format applies the formatters'
	@echo 'make release-check   run all of the above at full length, going on where it last stopped'
	@echo '              CHECKS="lint kernel/*" picks some'
	@echo 'make bench    compare with the peers; BENCH="native pool" runs some parts'
	@echo 'make dashboards   write grafana/dashboards anew, and copy them and the alerts to the playbook'
	@echo 'make clean    remove build/, but not the cache (PVFS_CACHE, ~/.cache/pvfs)'
