PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-runtimes lint golden benchmark

demo: .venv/installed  ## Generate the upstream tests' golden files, and verify the built-in kernels
	$(BIN)/normcheck generate --out build/golden
	$(BIN)/normcheck verify build/golden

test: .venv/installed
	tools/debian-packages gcc g++ hdf5-tools chromium
	$(BIN)/pytest -n auto --dist worksteal

test-runtimes: .venv/runtimes-installed  ## torch, LiteRT, Arm NN and qemu; a missing one fails
	tools/debian-packages python3-numpy python3-pyarmnn libarmnn-cpuref-backend22 g++-aarch64-linux-gnu qemu-user
	$(BIN)/pytest -n auto --dist worksteal -m runtimes

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

golden: .venv/installed  ## Refresh the ladder specs and the committed golden files
	$(BIN)/python tools/ladder_specs.py
	$(BIN)/normcheck generate

benchmark: .venv/installed
	tools/debian-packages gcc hdf5-tools
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.verdicts
	$(BIN)/python -m benchmarks.blind

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# The findings in docs/guide/faults-found.md are those of these versions.
.venv/runtimes-installed: .venv/installed
	$(BIN)/pip install --quiet torch==2.13.0 'ai-edge-litert==2.4.*'
	touch $@
