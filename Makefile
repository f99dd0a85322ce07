# Every target does its own set-up, in .venv.
PYTHON ?= python3
NEWEST_PYTHON ?= python3.13
BIN := .venv/bin
# Two workers on two cores: threads of their own would only wait for each other.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
# Tests spend most of their time in XLA, so its programs are kept between runs, and shared by both workers.
CACHED := JAX_COMPILATION_CACHE_DIR=$(CURDIR)/.cache/jax JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0
# What depends most on the versions of other libraries.
ACROSS_VERSIONS := jaxnpu tests/test_every_call.py tests/core/test_trees.py tests/core/test_tiles.py tests/io \
	tests/core/test_shard_map.py \
	tests/cli/test_commands.py tests/plot tests/testing tests/rnn/test_reporting.py tests/ops \
	tests/random/philox/test_910b.py::test_figures \
	tests/rnn/test_ragged.py::test_checkify_reports_bad_traced_lengths_and_nothing_else
# What depends most on the machine code that XLA makes. Every test marked usual_compiler is among these.
EXACT_BITS := tests/random tests/formats tests/quant tests/core/test_storage.py tests/ops/test_packing.py

BENCHMARKS := tensors indexing host lstm random_numbers quantised ops decoding tensor_parallel torch_device \
	last_release files

.PHONY: demo test test-slow test-newest test-lowest test-torch test-release lint site bench docs

demo: .venv/.has-base
	$(BIN)/jaxnpu demo

# Many tests start a process, and with PYTHONDONTWRITEBYTECODE each would compile the package anew.
test: .venv/.has-test
	$(BIN)/python -m compileall -q jaxnpu
	$(ONE_THREAD) $(CACHED) $(BIN)/pytest -q -n 2 --dist worksteal --quick-compiler

# Tests that are slow, need several GB of memory, or download a public checkpoint. Then the quick tests of
# exact bits once more, compiled as a user's programs are.
test-slow: .venv/.has-test
	$(BIN)/python -m compileall -q jaxnpu
	$(ONE_THREAD) $(BIN)/pytest -q -n 2 --dist worksteal -m "slow or real_data"
	$(ONE_THREAD) $(BIN)/pytest -q -n 2 --dist worksteal $(EXACT_BITS)

# With the newest JAX, and without PyTorch.
test-newest:
	$(NEWEST_PYTHON) -m venv .venv-newest
	.venv-newest/bin/pip install -q --upgrade jax jaxlib -e ".[test-base]"
	$(ONE_THREAD) .venv-newest/bin/pytest -q -n 2 $(ACROSS_VERSIONS)

# The same, with the lowest version of each dependency that pyproject.toml allows.
test-lowest:
	$(PYTHON) -m venv .venv-lowest
	grep -oE '[A-Za-z_]+>=[0-9.]+' pyproject.toml | grep -vE '^(hatchling|torch|linter)>' | sed 's/>=/==/' \
		> .venv-lowest/constraints.txt
	.venv-lowest/bin/pip install -q -c .venv-lowest/constraints.txt -e ".[test-base]"
	$(ONE_THREAD) .venv-lowest/bin/pytest -q -n 2 $(ACROSS_VERSIONS)

# The PyTorch device, on the other version of PyTorch that it accepts. Most of that version's files are never
# imported, so only those that are get compiled.
test-torch:
	$(PYTHON) -m venv .venv-torch
	.venv-torch/bin/pip install -q --no-compile "torch==2.14.*" -e ".[test-base,torch]"
	env -u PYTHONDONTWRITEBYTECODE $(ONE_THREAD) $(CACHED) .venv-torch/bin/pytest -q -n 2 --dist worksteal \
		--quick-compiler tests/torch_device

# The last release's tests, against today's package. It needs that commit, so a shallow clone will not do.
test-release: .venv/.has-test
	$(ONE_THREAD) $(BIN)/python tools/release_check.py -q -n 2 --dist worksteal -m "not real_data"

lint: .venv/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Prints the figures of docs/performance.md. Run nothing else meanwhile.
bench: .venv/.has-test
	for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py || exit; done

site: .venv/.has-site
	$(BIN)/mkdocs build

# Redraws the manual's pictures, and reruns the notebooks.
docs: .venv/.has-test
	$(BIN)/python docs/generate.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.has-base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
