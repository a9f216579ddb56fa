# Every target does its own set-up. Python 3 and make are all that it needs.
UV := .tools/bin/uv
BIN := .venv/bin
READY := .venv/installed

.PHONY: demo test bench lint install lock

demo: $(READY)
	$(BIN)/stlwatch demo

test: $(READY)
	$(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder

# Each peer goes in an environment of its own. That of attribution has torch, and can take 5 GB.
BENCHMARKS ?= replay step service explanations requirements drift verify attribution
bench: $(READY)
	$(BIN)/python benchmarks/run.py $(BENCHMARKS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(READY)

lock: $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml --output-file requirements.lock

$(UV):
	python3 deploy/fetch_uv.py .tools/bin

$(READY): pyproject.toml requirements.lock | $(UV)
	$(UV) venv --quiet --allow-existing --python '>=3.11,<3.13' .venv
	$(UV) pip install --quiet --compile-bytecode --python .venv --requirement requirements.lock --editable .
	$(BIN)/python -m compileall -q src monitor explainer simulators networks
	touch $@
