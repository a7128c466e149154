# What the packages hold, and making them.

SERVICE := vhost-target/service
PYTHON_HOME := /usr/lib/pvfs/python
SELFTEST_GUEST := /usr/lib/pvfs/selftest-guest
GUEST_HOME := /usr/src/pvfs-guest-$(VERSION)
HOST_PACKAGE := build/deb/pvfs_$(VERSION)_amd64.deb
GUEST_RPM := build/rpm/pvfs-guest-dkms-$(VERSION)-1.noarch.rpm
DRACUT_HOME := /usr/lib/dracut/modules.d/90pvfs
PACKAGED := CHANGELOG.md LICENSE README.md ansible debian docs grafana guest mk spdk-bdev-pvfs vhost-target
MANUALS := import sys, click_man.core as man, pvfsctl.main as main; \
	man.write_man_pages("pvfsctl", main.pvfsctl, version="$(VERSION)", target_dir=sys.argv[1])

# $(call put,MODE,FOLDER,FILES)
put = install -D -m $1 -t '$(DESTDIR)$2' $3

.PHONY: deb rpm collection install-host install-guest install-initramfs-tools

deb: $(HOST_PACKAGE)
	@ls build/deb/*.deb

# In a copy, because the programs in build/ may be tied to the cache.
$(HOST_PACKAGE): $(shell find $(PACKAGED) -type f) $(INPUTS)
	$(Q)rm -rf build/deb && mkdir -p build/deb/pvfs && cp -a $(PACKAGED) build/deb/pvfs
	$(Q)set -o pipefail; cd build/deb/pvfs && . mk/common.sh && step "building the packages" \
		env -u MAKEFLAGS dpkg-buildpackage --build=binary --no-sign --no-pre-clean
	$(Q)rm -rf build/deb/pvfs

rpm: $(GUEST_RPM)
	@ls $<

$(GUEST_RPM): $(shell find guest -type f) LICENSE mk/install.mk
	$(Q)rm -rf build/rpm && $(MAKE) -s -f mk/build.mk install-guest DESTDIR=$(CURDIR)/build/rpm/work/staged
	$(Q)install -D -m 644 -t build/rpm/work/staged/usr/share/licenses/pvfs-guest-dkms LICENSE
	$(Q)rpmbuild --quiet -bb guest/system/rpm.spec --define 'release_number $(VERSION)' \
		--define '_topdir $(CURDIR)/build/rpm/work' --define 'staged %{_topdir}/staged' \
		--define 'checkout $(CURDIR)' --define '_dbpath %{_topdir}/database' --define '__os_install_post %{nil}'
	$(Q)mv build/rpm/work/RPMS/noarch/$(@F) $@ && rm -rf build/rpm/work

# With the packages, where the roles look for them first.
collection: $(HOST_PACKAGE) $(GUEST_RPM)
	$(Q)rm -rf build/collection && mkdir -p build/collection && cp -a ansible build/collection/source
	$(Q)install -D -m 644 -t build/collection/source/roles/pvfs_host/files $(HOST_PACKAGE)
	$(Q)install -D -m 644 -t build/collection/source/roles/pvfs_guest/files build/deb/pvfs-guest-dkms_*.deb $(GUEST_RPM)
	$(Q)cd build/collection && cp ../../LICENSE source && LC_ALL=C.UTF-8 ANSIBLE_HOME=home \
		ansible-galaxy collection build source </dev/null 2>&1 | cat && rm -rf source home
	@ls build/collection/*.tar.gz

$(HOST_PACKAGE) install-host: SHELL := /bin/bash

install-host: build/bin/pvfsd build/bin/pvfs-share build/bin/pvfsctl build/bin/spdk_top
	$(call put,755,/usr/sbin,build/bin/pvfsd build/bin/pvfs-share)
	install -d '$(DESTDIR)/etc/pvfs/shares'
	$(call put,755,/usr/lib/pvfs,$(SERVICE)/hugepages $(SERVICE)/prepare build/bin/spdk_top)
	$(call put,644,/usr/lib/pvfs,build/lib/selftest-guest)
	$(call put,755,/usr/bin,$(SERVICE)/spdk_top)
	$(call put,644,/usr/lib/systemd/system,$(SERVICE)/*.service)
	install -D -m 644 $(SERVICE)/apparmor '$(DESTDIR)/etc/apparmor.d/abstractions/libvirt-qemu.d/pvfs'
	$(call put,644,$(PYTHON_HOME)/pvfsctl,vhost-target/pvfsctl/*.py)
	$(call put,644,$(PYTHON_HOME),$(SPDK)/scripts/rpc.py)
	$(call put,644,$(PYTHON_HOME)/spdk,$(SPDK)/python/spdk/*.py)
	for part in cli rpc; do $(call put,644,$(PYTHON_HOME)/spdk/'"$$part"',$(SPDK)/python/spdk/$$part/*.py); done
	mkdir -p '$(DESTDIR)'/usr/{bin,share/{pvfs,man/man{1,8},bash-completion/completions}}
	mk/python-launcher pvfsctl.main $(VERSION) '$(DESTDIR)/usr/bin/pvfsctl' $(SELFTEST_GUEST) $(PYTHON_HOME)
	mk/python-launcher pvfsctl.rpc $(VERSION) '$(DESTDIR)/usr/bin/rpc.py' $(SELFTEST_GUEST) $(PYTHON_HOME)
	build/bin/pvfsctl completion bash >'$(DESTDIR)/usr/share/bash-completion/completions/pvfsctl'
	cp -r grafana/{dashboards,provisioning,rules.yml} '$(DESTDIR)/usr/share/pvfs'
	for program in pvfsd pvfs-share; do \
		help2man --no-info --section=8 --version-string=$(VERSION) \
			--include=$(SERVICE)/$$program.help2man \
			--output='$(DESTDIR)/usr/share/man/man8/'$$program.8 build/bin/$$program || exit; \
	done
	$(call put,644,/usr/share/man/man1,$(SERVICE)/rpc.py.1)
	PYTHONPATH=vhost-target python3 -B -c '$(MANUALS)' '$(DESTDIR)/usr/share/man/man1'
	$(call put,644,/usr/share/doc/pvfs/licenses/spdk,$(SPDK)/LICENSE $(SPDK)/licenses/bsd-*)
	$(call put,644,/usr/share/doc/pvfs/licenses/dpdk,$(SPDK)/dpdk/license/[Rbm]*)
	for part in isa-l isa-l-crypto; do $(call put,644,/usr/share/doc/pvfs/licenses/'"$$part"',$(SPDK)/$$part/LICENSE); done

install-guest:
	mkdir -p '$(DESTDIR)$(GUEST_HOME)'
	cd guest && cp --parents $(patsubst guest/%,%,$(GUEST_SOURCES)) '$(DESTDIR)$(GUEST_HOME)'
	sed 's/#MODULE_VERSION#/$(VERSION)/' guest/system/dkms.conf >'$(DESTDIR)$(GUEST_HOME)/dkms.conf'
	$(call put,755,$(GUEST_HOME)/system,guest/system/refresh-initramfs)
	$(call put,755,$(DRACUT_HOME),guest/system/take-volumes.sh)
	install guest/system/dracut-setup.sh '$(DESTDIR)$(DRACUT_HOME)/module-setup.sh'
	install -D -m 644 guest/system/modprobe.conf '$(DESTDIR)/usr/lib/modprobe.d/pvfs.conf'
	install -D -m 644 guest/system/udev.rules '$(DESTDIR)/usr/lib/udev/rules.d/61-pvfs.rules'

# initramfs-tools runs the scripts of a stage by the alphabet, so ours comes before udev's.
install-initramfs-tools:
	install -D guest/system/initramfs-hook '$(DESTDIR)/usr/share/initramfs-tools/hooks/pvfs'
	install -D guest/system/take-volumes.sh '$(DESTDIR)/usr/share/initramfs-tools/scripts/init-top/pvfs'
