PYTHON ?= python3
BIN := .venv/bin
PINS := torch==2.13.0
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadgroup

.PHONY: demo test test-full lint

demo: .venv/plot-installed
	$(BIN)/ntukit demo

test: .venv/dev-installed
	$(PYTEST)

# Also what needs a browser, another Python or a fresh install.
test-full: test
	$(BIN)/python -m pytest -m full

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ntukit needs Python 3.11 or later. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/%-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet $(PINS) --editable ".[$*]"
	touch $@
