PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-fast test-long lint docs kernels wheel fixtures broker

demo: .venv/installed
	$(BIN)/streamcp demo

test: .venv/installed-dev
	$(BIN)/pytest -n 5 --dist worksteal

test-fast: .venv/installed-dev
	$(BIN)/pytest -n auto --dist worksteal -m "not slow"

test-long: .venv/installed-dev
	$(BIN)/pytest -n 3 --dist worksteal --long -m long

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/mkdocs build

kernels: .venv/installed-dev
	$(BIN)/python deploy/warm.py

wheel: kernels
	PYTHON=$(PYTHON) .ci/wheel

fixtures: .venv/installed-dev
	$(BIN)/python -m tests.compatibility.write

broker: .venv/installed-dev
	$(BIN)/python -m tests.support.broker

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[dev]"
	touch $@ .venv/installed
