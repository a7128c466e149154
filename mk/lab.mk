# The lab: each stage is tests/lab/test_STAGE.py. Three of them save their disks for the others.

SAVING_STAGES := guest deploy release1
ALL_STAGES := $(SAVING_STAGES) debian12 running upgrade two_guests domain inventory removal exits
STAGES ?= $(ALL_STAGES)
ifneq ($(filter-out $(ALL_STAGES),$(STAGES)),)
$(error STAGES takes some of: $(ALL_STAGES))
endif

SAVED := build/lab/saved
LAB_HARNESS := $(addprefix tests/lab/,conftest.py init make-once prebuild sitecustomize.py warm_python.py) \
	mk/lab-images

# $(call stage,NAME,VARIABLES). Stages run side by side, so each has a log.
define stage
$(call show,LAB,$1: build/lab/$1.log)
@mkdir -p build/lab
$(Q)env PVFS_LAB_IMAGES="$$(mk/lab-images)" $(LAB_QEMU) $2 $(PYTEST) --exitfirst --verbose --tb=short \
	--timeout=2400 --durations=0 --basetemp="$${TMPDIR:-/tmp}/pvfs-lab-$1" tests/lab/test_$1.py \
	>build/lab/$1.log 2>&1 || { cat build/lab/$1.log; false; }
@echo "$1: $$(tail -n 1 build/lab/$1.log)"
endef

.PHONY: test-lab $(ALL_STAGES:%=lab-%)

test-lab: $(STAGES:%=lab-%)

# They are made again when what is on them has changed. A change to the docs alone is none.
ON_DISKS = $(shell find $1 -type f) $(LAB_HARNESS)

$(SAVED)/guest: $(call ON_DISKS,guest debian ansible/roles/pvfs_guest tests/lab/test_guest.py) | deb
	$(call stage,guest)

$(SAVED)/deploy: $(SAVED)/guest $(call ON_DISKS,ansible spdk-bdev-pvfs vhost-target tests/lab/test_deploy.py)
	$(call stage,deploy)

$(SAVED)/release1: $(call ON_DISKS,mk/release1 tests/lab/test_release1.py)
	$(call stage,release1,$(RELEASE1))

$(SAVING_STAGES:%=lab-%): lab-%: $(SAVED)/%
lab-running lab-two_guests lab-domain lab-inventory lab-removal lab-exits: $(SAVED)/deploy
lab-upgrade: $(SAVED)/release1
lab-debian12: rpm build/bin/pvfsd
lab-domain: $(DOMAIN_IMAGE)
# It needs the machine to itself.
lab-exits: build/bin/peer-spdk-vhost | $(filter-out lab-exits,$(STAGES:%=lab-%))

$(addprefix lab-,$(filter-out $(SAVING_STAGES),$(ALL_STAGES))): lab-%: deb
	$(call stage,$*)
