# Every target does its own set-up. Python 3 and make are all that it needs.
UV := .tools/bin/uv
BIN := .venv/bin
READY := .venv/installed

.PHONY: demo test lint install lock

demo: $(READY)
	$(BIN)/stlwatch demo

test: $(READY)
	$(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder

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
	$(UV) pip install --quiet --python .venv --requirement requirements.lock --editable .
	touch $@
