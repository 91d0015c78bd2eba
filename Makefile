PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Another IREE release, for the tests of --iree-dir.
OTHER_IREE := .venv-iree-3.12

# Every compile and kernel runs in a child, which would otherwise compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup setup-ci bench lint browser test test-full

setup: $(VENV)/.installed

setup-ci: $(VENV)/.installed-ci

bench: setup
	$(BIN)/ukbench run $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=build_tools/typing $(BIN)/lint-imports

# For the report's tests, which skip without it. `sudo -n` never asks for a password.
browser:
	@command -v chromium >/dev/null || { \
	  as_root=$$([ "$$(id -u)" = 0 ] || echo sudo -n); \
	  apt="$$as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq"; \
	  $$apt update; \
	  $$apt install --no-install-recommends chromium fonts-dejavu-core >/dev/null; \
	} || echo "chromium could not be installed, so the browser tests will be skipped"

test: lint browser $(OTHER_IREE)/tools
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

test-full: test
	$(BIN)/pytest -n auto --maxprocesses 8 -m full

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-ci: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[ascend]'
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(OTHER_IREE)/tools:
	$(PYTHON) -m venv $(OTHER_IREE)
	$(OTHER_IREE)/bin/pip install --quiet iree-base-compiler==3.12.0 iree-base-runtime==3.12.0
	mkdir $@ && cd $@ && ln -s ../lib/*/site-packages/iree/compiler/_mlir_libs/iree-compile \
	  ../lib/*/site-packages/iree/_runtime_libs/iree-*-module .
