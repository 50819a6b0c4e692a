# `make` lists the targets; docs/contributing.md explains them.
SHELL := bash
export PATH := $(CURDIR)/.venv/bin:$(PATH)

LAB ?= --workers 2 --spares 1
LAB_PACKAGES := apt-utils debian-archive-keyring git gpg gpg-agent iproute2 mmdebstrap openssh-client python3-venv
TEST_PACKAGES := age chromium
LONG_TEST_PACKAGES := age e2fsprogs qemu-system-x86
BENCH_PACKAGES := time
# Longest first.
STAGES := test-subjects test-cluster test-control-planes test-membership test-layouts test-tutorial test-molecule
STAGES += test-api test-strategy-newest test-strategy-oldest test-strategy sanity lint test-unit
SUBJECTS := tests/cluster/test_every_subject.py
CONTROL_PLANES := tests/cluster/test_lived_in.py
MEMBERSHIP := tests/cluster/test_membership.py
TUTORIAL := tests/cluster/test_tutorial.py
LAYOUTS := $(wildcard tests/cluster/test_layout_*.py)
# A long stage that passes leaves a file here, and is run again only when something that it uses is newer.
PASSED := .build/passed
LONG_TESTS := $(shell grep -rl --include='test_*.py' 'mark\.long' tests | sort)
LONG_STAGES := $(addprefix $(PASSED)/,$(LONG_TESTS) molecule/scale molecule/upgrade)
UNDER_TEST := $(shell find meta playbooks plugins rbac roles tests tools -type f ! -name '*.pyc' ! -name 'test_*.py')
# More than two busy labs starve one another on two cores.
JOBS ?= 2

.PHONY: help setup packages lab-cache demo lab-up lab-down test test-quick test-long coverage bench chaos $(STAGES)

help:
	@sed -nE 's/^([a-z-]+):.*## (.*)/\1\t\2/p' Makefile | expand -t 22

demo: setup ## Scale and upgrade a real cluster on this machine, then remove it
	@python -m tools.demo

lab-up: setup ## Start a cluster to play with; LAB="--workers 5 ..." changes its shape
	@python -m tools.lab up $(LAB)

lab-down: .venv/.ready ## Remove that cluster
	@python -m tools.lab down

test: setup ## Everything that CI runs (needs root)
	@.ci/packages $(TEST_PACKAGES)
	@$(MAKE) --no-print-directory --jobs=3 lab-cache .venv-oldest/.ready .venv-newest/.ready
	@$(MAKE) --no-print-directory --jobs=$(JOBS) --keep-going --output-sync=target $(STAGES)

test-quick: lint test-unit ## The linters and the unit tests (needs no root)

test-long: setup ## The tests that are too slow for CI; it goes on where it was stopped
	@.ci/packages $(LONG_TEST_PACKAGES)
	@$(MAKE) --no-print-directory lab-cache
	@$(MAKE) --no-print-directory --jobs=$(JOBS) --keep-going --output-sync=target $(LONG_STAGES)

$(PASSED)/%.py: %.py $(UNDER_TEST)
	pytest -q -m '$(if $(filter $<,$(SUBJECTS) $(LAYOUTS)),,long)' $<
	@mkdir -p $(@D) && touch $@

$(PASSED)/molecule/%: $(UNDER_TEST)
	python -m tests.molecule test --scenario-name $*
	@mkdir -p $(@D) && touch $@

coverage: export SLOTWISE_CHECKOUT := $(CURDIR)
coverage: export SLOTWISE_COVERAGE := $(CURDIR)/.build/coverage
coverage: setup ## Run `make test`, and say which lines of plugins/ it has not executed
	@rm -rf "$$SLOTWISE_COVERAGE" && install -d -m 1777 "$$SLOTWISE_COVERAGE"
	@COVERAGE_PROCESS_START=$(CURDIR)/pyproject.toml $(MAKE) --no-print-directory test
	python -m tools.line_coverage

bench: setup ## Measure against baselines; BENCH="window --repeat 5" picks
	@.ci/packages $(BENCH_PACKAGES)
	python -m tools.bench $(BENCH)

chaos: setup ## Strike runs with faults, and check the invariants; CHAOS="--seed 2 --most 20 three" picks
	python -m tools.chaos.admissions
	python -m tools.chaos.campaign $(CHAOS)
	python -m tools.chaos.rotations $(ROTATIONS)

lint: .venv/.ready ## ruff, dense lines, mypy, import-linter and ansible-lint
	ruff check
	ruff format --check --quiet
	python -m tools.density plugins
	mypy
	lint-imports --no-cache --no-logo
	ansible-lint

sanity: .venv/.ready ## ansible-test sanity, on the collection as users install it
	.ci/sanity

test-unit: .venv/.ready
	pytest -q tests/unit

test-api: setup
	pytest -q tests/api tests/report tests/compatibility

test-strategy: setup
	pytest -q tests/strategy

test-strategy-oldest test-strategy-newest: test-strategy-%: .venv-%/.ready
	.venv-$*/bin/pytest -q tests/strategy

test-cluster: setup
	pytest -q tests/cluster $(addprefix --ignore=,$(SUBJECTS) $(CONTROL_PLANES) $(MEMBERSHIP) $(TUTORIAL) $(LAYOUTS))

test-subjects: setup
	pytest -q $(SUBJECTS)

test-control-planes: setup
	pytest -q $(CONTROL_PLANES)

test-membership: setup
	pytest -q $(MEMBERSHIP)

test-tutorial: setup .venv-newest/.ready
	pytest -q $(TUTORIAL)

test-layouts: setup
	pytest -q $(LAYOUTS)

test-molecule: setup
	python -m tests.molecule test --all --exclude scale --exclude upgrade

setup: .venv/.ready ## Install what the lab and the tests need

packages:
	@.ci/packages $(LAB_PACKAGES)

lab-cache: setup
	@python -m tools.lab build

# $(call environment,LEAST_PYTHON_MINOR,PIP_ARGUMENTS)
define environment
	@echo "Creating $(@D)"
	@test -x $(@D)/bin/pip || { python=$$(.ci/python $(1)) && "$$python" -m venv $(@D); }
	@$(@D)/bin/pip install -qq --requirement tests/requirements.txt $(2)
	@touch $@
endef

.venv/.ready: tests/requirements.txt tests/requirements-tools.txt | packages
	$(call environment,11,'ansible-core==2.19.*' --requirement tests/requirements-tools.txt)

.venv-oldest/.ready: tests/requirements.txt | packages
	$(call environment,11,'ansible-core==2.18.*')

.venv-newest/.ready: tests/requirements.txt | packages
	$(call environment,13,'ansible-core>=2.21')
