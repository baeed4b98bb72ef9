PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint types

demo: .venv/runtime
	$(BIN)/caju-dsl demo

test: .venv/dev
	$(BIN)/pytest -q -n 2

lint: .venv/dev types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYTHONPATH=build/types $(BIN)/lint-imports --no-cache

# mypy and the import rule read the folders under the names that they install as.
types: .venv/dev
	mkdir -p build/types/caju_dsl
	ln -sfn $(addprefix $(CURDIR)/,grammar interpreter kernels protocols $(wildcard package/*.py)) build/types/caju_dsl/
	$(BIN)/mypy -p caju_dsl

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/runtime: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e '.[sklearn]'
	touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@ .venv/runtime
