# The build, as it runs on Debian 13. Call it through the Makefile at the top.

ifndef PVFS_PLATFORM
$(error call make in the top folder)
endif

VERSION := $(shell dpkg-parsechangelog --show-field=Version)

SPDK := $(shell SPDK_SRC='$(SPDK_SRC)' mk/spdk)
ifneq ($(.SHELLSTATUS),0)
$(error SPDK is not built)
endif
KERNEL := $(shell mk/kernel 6.12)
ifneq ($(.SHELLSTATUS),0)
$(error the guest's kernel is missing)
endif
UNPACKED := $(shell mk/unpacked)
ifneq ($(.SHELLSTATUS),0)
$(error Prometheus's packages are missing)
endif
# Only for the targets that use it.
PYPI = $(or $(shell mk/from-pypi),$(error the packages from PyPI are missing))

ifeq ($(filter -j%,$(MAKEFLAGS)),)
MAKEFLAGS += -j$(shell nproc)
endif
MAKEFLAGS += --no-builtin-rules
.DELETE_ON_ERROR:
.DEFAULT_GOAL := all

# `make V=1` shows the commands.
Q := $(if $(V),,@)
show = @printf '  %-6s %s\n' '$1' '$2'

# Everything depends on this file, which changes with the cache entries that are in use.
INPUTS := build/inputs
ifneq ($(file <$(INPUTS)),$(SPDK) $(KERNEL) $(UNPACKED) $(PVFS_ROOT) $(CURDIR))
$(shell mkdir -p build)
$(file >$(INPUTS),$(SPDK) $(KERNEL) $(UNPACKED) $(PVFS_ROOT) $(CURDIR))
endif

include mk/host.mk mk/guest.mk mk/install.mk mk/test.mk mk/domain.mk mk/lab.mk mk/lint.mk

.PHONY: all
all: build/bin/pvfsd build/bin/pvfs-share build/bin/rpc.py build/bin/pvfsctl build/bin/spdk_top \
	build/lib/libspdk_bdev_pvfs.a build/guest/pvfs.ko
