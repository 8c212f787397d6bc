# Each target makes the environment that it needs, in .venv.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
BIN := $(VENV)/bin

.PHONY: demo test lint wheel-check

demo: $(VENV)/.installed
	$(BIN)/martdsl solve problems/helium.mart

test: $(VENV)/.developing
	$(BIN)/pytest -q

lint: $(VENV)/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check:
	PYTHON=$(PYTHON) scripts/check-wheel

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.developing: $(VENV)/.installed
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[dev]"
	touch $@
