# Every target does its own set-up, in .venv.
PYTHON ?= python3
NEWEST_PYTHON ?= python3.13
BIN := .venv/bin

.PHONY: demo test test-slow test-newest test-lowest lint bench docs

demo: .venv/.has-base
	$(BIN)/jaxnpu demo

test: .venv/.has-test
	$(BIN)/pytest -q -n 2

# Tests that are slow, need several GB of memory, or download a public checkpoint.
test-slow: .venv/.has-test
	$(BIN)/pytest -q -m "slow or real_data"

# The quick tests that need no PyTorch, with the newest JAX.
test-newest:
	$(NEWEST_PYTHON) -m venv .venv-newest
	.venv-newest/bin/pip install -q --upgrade jax jaxlib -e ".[test-base]"
	.venv-newest/bin/pytest -q -n 2

# The same, with the lowest version of each dependency that pyproject.toml allows.
test-lowest:
	$(PYTHON) -m venv .venv-lowest
	grep -oE '[A-Za-z_]+>=[0-9.]+' pyproject.toml | grep -vE '^(hatchling|torch|linter)>' | sed 's/>=/==/' \
		> .venv-lowest/constraints.txt
	.venv-lowest/bin/pip install -q -c .venv-lowest/constraints.txt -e ".[test-base]"
	.venv-lowest/bin/pytest -q -n 2

lint: .venv/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Prints the tables of docs/performance.md. Run nothing else meanwhile.
bench: .venv/.has-test
	for name in tensors indexing host lstm random_numbers quantised torch_device files; do $(BIN)/python benchmarks/$$name.py || exit; done

# Rewrites what is generated: the API reference, the README's picture and the notebooks' outputs.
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
