# The checkers. One that is missing fails.

FOLDERS := spdk-bdev-pvfs vhost-target guest grafana tests
C_FILES := $(shell find $(FOLDERS) -name '*.[ch]' -o -name '*.cpp')
SCRIPTS := mk/common.sh $(shell grep -rlE -m1 '^#!/bin/(bash|busybox|sh)' .ci debian mk $(FOLDERS))
TIDY := $(addprefix tidy/,$(sort $(PVFSD_SOURCES) $(SHARE_SOURCES) $(DOMAIN_SOURCES) $(INIT_SOURCES)) $(TEST_SOURCES) \
	vhost-target/selftest/guest.c)

.PHONY: lint format lint-format lint-guest lint-python lint-shell lint-rules lint-ansible $(TIDY)

lint: lint-format lint-guest lint-python lint-shell lint-rules lint-ansible $(TIDY)

lint-format:
	$(call show,LINT,clang-format)
	$(Q)clang-format --dry-run -Werror $(C_FILES)

$(TIDY): tidy/%:
	$(call show,TIDY,$*)
	$(Q)mk/tidy $* $(call flags,$*)

lint-guest:
	$(call show,LINT,sparse)
	$(call kbuild,build/sparse,$(KERNEL),C=2 CF=-Wsparse-error)

lint-python:
	$(call show,LINT,ruff and mypy)
	$(Q)$(PYPI)/bin/ruff check --quiet && $(PYPI)/bin/ruff format --quiet --diff
	$(Q)mypy --python-executable $(PYPI)/bin/python3

lint-shell:
	$(call show,LINT,shellcheck)
	$(Q)shellcheck --external-sources $(SCRIPTS)

lint-rules:
	$(call show,LINT,promtool)
	$(Q)$(UNPACKED)/usr/bin/promtool check rules --lint-fatal grafana/rules.yml >/dev/null

lint-ansible:
	$(call show,LINT,ansible-lint)
	$(Q)cd ansible && LC_ALL=C.UTF-8 ANSIBLE_LIBRARY=library ansible-lint --offline --strict --nocolor -q </dev/null 2>&1

format:
	$(Q)clang-format -i $(C_FILES)
	$(Q)$(PYPI)/bin/ruff check --quiet --fix-only && $(PYPI)/bin/ruff format --quiet
