EXP ?= digits
ARGS ?=
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist worksteal
INSTALL := $(BIN)/pip install --quiet $(PIP_FLAGS)

.PHONY: help train test test-all test-gpu test-slurm lint docs bench
.DEFAULT_GOAL := help

help: ## Show this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-10s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

train: $(VENV)/.installed ## Run an experiment: [EXP=digits] [ARGS="--model.rank 8"]
	$(BIN)/hypmetric run $(EXP) $(ARGS)

test: $(VENV)/.installed-dev ## Run the quick tests: [ARGS="-k geometry"]
	$(PYTEST) -m "not slow" $(ARGS)

test-all: $(VENV)/.installed-dev ## Run the slow end-to-end tests too, as CI does
	$(PYTEST) $(ARGS)

test-gpu: $(VENV)/.installed-dev ## Check and time the GPU that is here, into runs/accelerator.md
	$(BIN)/python -m benchmarks.on_accelerator

test-slurm: $(VENV)/.installed-dev ## Start a real SLURM on this machine, and run sweeps and runs on it
	$(BIN)/pytest -m slurm tests/launching $(ARGS)

# mypy, import-linter and mkdocstrings need the installed shape, with the three top-level folders inside the package.
installed_shape = rm -rf $(1) && mkdir -p $(1) && cp -Rp hypmetric $(1)/ && cp -Rp callbacks datamodules experiments $(1)/hypmetric/

lint: $(VENV)/.installed-dev ## Run ruff on all code, and import-linter and strict mypy on the source
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(call installed_shape,build/lint) && cp -Rp benchmarks examples build/lint/
	cd build/lint && $(abspath $(BIN))/lint-imports --no-logo --no-cache ../../pyproject.toml
	cd build/lint && $(abspath $(BIN))/mypy --strict --config-file ../../pyproject.toml \
		--cache-dir ../../.mypy_cache -p hypmetric -p benchmarks -p examples

docs: $(VENV)/.installed-dev ## Build the manual and the reference into build/docs
	$(call installed_shape,build/reference)
	rm -rf build/pages && mkdir build/pages && cp -Rp README.md CHANGELOG.md LICENSE docs examples build/pages/
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.installed-dev ## Measure speed and memory: [ARGS="--device cuda"] [ARGS=--scale] [ARGS=--million]
	$(INSTALL) -e . pillow-heif  # Together, so that Pillow stays a version that we allow.
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	touch $@ $(VENV)/.installed
