# The checkers. One that is missing fails.

FOLDERS := spdk-bdev-pvfs vhost-target guest tests
C_FILES := $(shell find $(FOLDERS) -name '*.[ch]')
SCRIPTS := mk/common.sh $(shell grep -rlE -m1 '^#!/bin/(bash|busybox)' .ci mk $(FOLDERS))
TIDY := $(addprefix tidy/,$(PVFSD_SOURCES) $(TEST_SOURCES))

.PHONY: lint format lint-format lint-guest lint-python lint-shell $(TIDY)

lint: lint-format lint-guest lint-python lint-shell $(TIDY)

lint-format:
	$(call show,LINT,clang-format)
	$(Q)clang-format --dry-run -Werror $(C_FILES)

$(TIDY): tidy/%:
	$(call show,TIDY,$*)
	$(Q)clang-tidy --quiet $* -- $(CFLAGS) -fno-caret-diagnostics $(call includes,$*)

lint-guest:
	$(call show,LINT,sparse)
	$(call kbuild,build/sparse,C=2 CF=-Wsparse-error)

lint-python:
	$(call show,LINT,ruff and mypy)
	$(Q)mk/ruff check --quiet && mk/ruff format --quiet --diff && mypy

lint-shell:
	$(call show,LINT,shellcheck)
	$(Q)shellcheck --external-sources $(SCRIPTS)

format:
	$(Q)clang-format -i $(C_FILES)
	$(Q)mk/ruff check --quiet --fix-only && mk/ruff format --quiet
