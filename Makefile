PYTHON ?= python3
BIN := .venv/bin

PACKAGES := gcc g++ hdf5-tools chromium
RUNTIME_PACKAGES := python3-numpy python3-pyarmnn libarmnn-cpuref-backend22 g++-aarch64-linux-gnu \
	qemu-user openssh-client openssh-server gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm

.PHONY: demo test test-runtimes test-lowest lint packages golden benchmark

demo: .venv/installed  ## Generate the upstream tests' golden files, and verify the built-in kernels
	$(BIN)/normcheck generate --out build/golden
	$(BIN)/normcheck verify build/golden

test: .venv/installed
	tools/debian-packages $(PACKAGES)
	$(BIN)/pytest -n auto --dist worksteal

test-runtimes: .venv/runtimes-installed  ## torch, LiteRT, Arm NN, qemu and ssh; a missing one fails
	tools/debian-packages $(RUNTIME_PACKAGES)
	$(BIN)/pytest -n auto --dist worksteal -m runtimes

# Together these use every dependency. The faults that other tests expect of a library are those of
# its pinned version.
LOWEST := build/lowest
LOWEST_TESTS ?= tests/released tests/store tests/core tests/cli tests/api \
	tests/reports/test_terminal.py tests/reports/test_progress.py \
	tests/spec/test_language.py tests/spec/test_refusals.py tests/spec/test_fills.py \
	tests/diff/test_types.py tests/diff/test_storage.py tests/jobs/test_committed_golden_files.py \
	tests/runners/test_torch_tensors.py tests/runners/libraries/test_every_op.py \
	tests/test_package.py

test-lowest:  ## The lowest versions in pyproject.toml; torch's is a download of several GB
	tools/debian-packages gcc g++ hdf5-tools
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python tools/lowest_versions.py >$(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install --quiet --constraint $(LOWEST)/constraints.txt '.[dev,torch,litert]'
	$(LOWEST)/bin/pytest -m '' $(LOWEST_TESTS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

packages:  ## All of Debian's at once
	tools/debian-packages $(PACKAGES) $(RUNTIME_PACKAGES)

golden: .venv/installed  ## Refresh the committed golden files
	$(BIN)/normcheck generate

benchmark: .venv/runtimes-installed
	tools/debian-packages gcc hdf5-tools
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.verdicts
	$(BIN)/python -m benchmarks.blind
	$(BIN)/python -m benchmarks.census

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# The findings in docs/guide/faults-found.md are those of these versions.
.venv/runtimes-installed: .venv/installed
	$(BIN)/pip install --quiet torch==2.13.0 'ai-edge-litert==2.4.*'
	touch $@
