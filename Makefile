# Each target makes the environment that it needs, in .venv, with the versions in constraints.txt.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
# A worker for each core, so the linear algebra in each gets one thread.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist worksteal

.PHONY: demo test quick lint wheel-check upgrade

demo: $(VENV)/.installed
	$(BIN)/martdsl solve problems/helium.mart

test: $(VENV)/.developing
	$(PYTEST)

quick: $(VENV)/.developing
	$(PYTEST) -m "not slow"

lint: $(VENV)/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check:
	PYTHON=$(PYTHON) scripts/check-wheel

# Moves to the latest release of everything. Run `make lint test` before you commit the new constraints.
upgrade:
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev,torch]"
	{ head -n 1 constraints.txt; $(BIN)/pip freeze --exclude-editable | grep -Ev '^(nvidia-|cuda-|triton=)'; } > $(VENV)/frozen
	mv $(VENV)/frozen constraints.txt

$(VENV)/.installed: pyproject.toml setup.py constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/.developing: $(VENV)/.installed
	$(INSTALL) --editable ".[dev,torch]"
	touch $@
