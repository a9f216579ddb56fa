# Every target does its own set-up. Python 3 and make are all that it needs.
UV := .tools/bin/uv
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/installed
RUNNABLE := $(VENV)/runnable
PACKAGES ?= requirements.lock
# A version or a path. With none at hand, uv downloads one. On an Intel Mac, onnxruntime stops at Python 3.13.
PYTHON ?= $(if $(filter Darwin-x86_64,$(shell uname -s)-$(shell uname -m)),>=3.11$(comma)<3.14,>=3.11$(comma)<3.15)
comma := ,

.PHONY: demo test test-cluster test-newest test-lowest bench lint install lock plans

demo: $(RUNNABLE)
	$(BIN)/stlwatch demo

TESTS ?= --numprocesses 3 --dist loadgroup --no-loadscope-reorder
test: $(READY)
	$(BIN)/pytest $(TESTS)

# Three brokers with replication, and runs that are too long for `test`.
test-cluster: $(READY)
	$(BIN)/pytest tests/cluster

NEWEST ?= 3.14
test-newest:
	$(MAKE) test VENV=.tools/newest PYTHON=$(NEWEST)

# The lowest versions that pyproject.toml allows, on the oldest Python.
LOWEST := VENV=.tools/lowest PYTHON=3.11 PACKAGES=.tools/lowest.lock
test-lowest: .tools/lowest.lock
	NUMBA_CACHE_DIR=$(CURDIR)/.tools/lowest/numba $(MAKE) demo test $(LOWEST)

.tools/lowest.lock: pyproject.toml | $(UV)
	$(UV) pip compile --quiet --python-version 3.11 --resolution lowest-direct pyproject.toml >$@.direct
	$(UV) pip compile --quiet --python-version 3.11 --extra dev --constraint $@.direct pyproject.toml --output-file $@

# Each peer goes in an environment of its own. That of attribution has torch, and can take 5 GB.
BENCHMARKS ?= replay step service explanations reasons requirements drift verify attribution
bench: $(READY)
	$(BIN)/python benchmarks/run.py $(BENCHMARKS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(READY)

# Records which kernels each command calls, so that a first run can compile them ahead.
plans: $(READY)
	$(BIN)/python benchmarks/record_plans.py

lock: $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml --output-file requirements.lock

$(UV):
	python3 deploy/fetch_uv.py .tools/bin

# The demo needs none of the developers' tools, and bytecode only of what it imports.
$(RUNNABLE): pyproject.toml $(PACKAGES) | $(UV)
	$(UV) venv --quiet --allow-existing --python '$(PYTHON)' $(VENV)
	$(UV) pip install --quiet --python $(VENV) --constraint $(PACKAGES) --editable .
	touch $@

$(READY): pyproject.toml $(PACKAGES) | $(UV)
	$(UV) venv --quiet --allow-existing --python '$(PYTHON)' $(VENV)
	$(UV) pip install --quiet --compile-bytecode --python $(VENV) --requirement $(PACKAGES) --editable .
	$(BIN)/python -m compileall -q src monitor explainer simulators networks
	touch $@ $(RUNNABLE)
