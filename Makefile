PYTHON ?= python3
BIN := .venv/bin
PINS := torch==2.13.0
PYTEST := -m pytest -n auto --maxprocesses 4 --dist loadgroup
BOUNDS := NUMBA_BOUNDSCHECK=1
OLDEST := .venv-oldest
MINIO := .venv/minio
TRITONS ?= $(CURDIR)/.venv/tritons

.PHONY: demo test test-oldest test-bounds test-triton test-gpu test-windows test-arm test-full fuzz lint docs

demo: .venv/plot-installed
	$(BIN)/ntukit demo

test: .venv/dev-installed $(MINIO)
	$(BIN)/python $(PYTEST)

# A real S3 server for the tests. Without micromamba or a minio on PATH, those tests are skipped.
$(MINIO): | $(BIN)/pip
	if command -v micromamba >/dev/null; then \
	  micromamba create --yes --quiet --prefix "$(CURDIR)/$(MINIO)" --channel conda-forge minio-server; \
	fi

# What needs no Lightning or zarr, on Python 3.8 with torch 1.7.1 and NumPy 1.21.
TESTS ?= tests
test-oldest: $(OLDEST)/installed
	$(OLDEST)/bin/python -c 'import numpy, torch; assert (numpy.__version__[:4], torch.__version__[:5]) == ("1.21", "1.7.1")'
	$(OLDEST)/bin/python $(PYTEST) $(TESTS)

# Kernels check no bounds, so their tests also run with Numba's checks on.
SAMPLING ?= tests/sampling tests/loading/test_even_frames.py
test-bounds: .venv/dev-installed
	$(BOUNDS) $(BIN)/python $(PYTEST) $(SAMPLING) tests/ops/test_back_ends.py tests/store/test_records.py \
	  tests/store/test_reading.py tests/store/test_inflate.py tests/build/readers/test_png.py \
	  tests/build/readers/test_fuzzed.py

# The Triton kernels without a GPU: compiled for real GPUs by each version of Triton that ntukit
# uses, and run by the interpreter of the last.
test-triton: .venv/dev-installed
	set -e; \
	versions=$$($(BIN)/python -c 'from ntukit.ops._dispatch import COMPILED_FOR; print(*COMPILED_FOR)'); \
	for version in $$versions; do \
	  test -d "$(TRITONS)/$$version" || $(BIN)/python -m pip install --quiet --no-deps \
	    --target "$(TRITONS)/$$version" "triton==$$version.*"; \
	done; \
	NTUKIT_TRITONS="$(TRITONS)" PYTHONPATH="$(TRITONS)/$$version" TRITON_INTERPRET=1 \
	  $(BIN)/python $(PYTEST) -m triton tests/ops

test-gpu: .venv/dev-installed
	@$(BIN)/python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else f"torch {torch.__version__} finds no CUDA GPU on this machine, so nothing was tested. `make test-triton` checks the Triton kernels without one.")'
	$(BIN)/python -m pytest -m gpu tests/ops tests/gpu
	$(BIN)/python scripts/benchmark.py --only gpu

test-windows test-arm: | $(BIN)/pip
	tests/emulated/run.sh $(@:test-%=%)

fuzz: .venv/dev-installed
	$(BIN)/python -m pip install --quiet atheris
	for parser in png numpy records shard chunk lists pgm bin table ply skeleton; do \
	  $(BOUNDS) $(BIN)/python tests/fuzz.py $$parser -max_total_time=180 || exit; done

# Also the long repeats, and what needs a browser, another Python or a fresh install.
test-full: test test-oldest test-bounds test-triton
	$(BIN)/python -m pytest -m full

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/dev-installed
	$(BIN)/mkdocs build

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "The development tools need Python 3.11 or later. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/%-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet $(PINS)
	$(BIN)/python -m pip install --quiet --editable ".[$*]" $(PINS)
	touch $@

$(OLDEST)/bin/pip:
	if command -v micromamba >/dev/null; then \
	  micromamba create --yes --quiet --prefix "$(CURDIR)/$(OLDEST)" --channel conda-forge \
	    python=3.8 "pytorch=1.7.1=cpu*" numpy=1.21 pip; \
	else \
	  python3.8 -m venv $(OLDEST) && $(OLDEST)/bin/pip install --quiet --upgrade pip torch==1.7.1 numpy==1.21.6; \
	fi

$(OLDEST)/installed: pyproject.toml | $(OLDEST)/bin/pip
	$(OLDEST)/bin/python -m pip install --quiet --editable ".[test]"
	touch $@
