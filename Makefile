PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Another IREE release, for the tests of --iree-dir.
OTHER_IREE := .venv-iree-3.12
# What `make test-gpu` runs from, and writes to.
GPU := gpu-tests

# Every compile and kernel runs in a child, which would otherwise compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup setup-ci bench lint browser test test-full gpu-bundles test-gpu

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

# It needs no GPU. One block size of STREAM's is all that there is time for.
gpu-bundles: $(VENV)/.installed-cuda
	mkdir -p $(GPU)
	for suite in cuda-checks cuda cuda-hopper; do \
	  $(BIN)/ukbench bundle --suite $$suite --config block=256 -o $(GPU)/$$suite.ukb || exit; \
	done
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir $(GPU) .

# A copy of the bundles is used as it is. The environment sees $(PYTHON)'s packages, for its PyTorch,
# and leaves them unchanged. Pinning torch keeps pip to the CUPTI that it was built for.
test-gpu: $(if $(wildcard $(VENV)/.installed-cuda),gpu-bundles,$(if $(wildcard $(GPU)/*.whl),,gpu-bundles))
	@$(PYTHON) -c 'import torch' || { echo "test-gpu needs a PYTHON that has PyTorch"; exit 2; }
	$(PYTHON) -m venv $(GPU)/venv
	$(PYTHON) -c 'import sys; print(*sys.path[1:], sep="\n")' > "$$(echo $(GPU)/venv/lib/*/site-packages)/outer.pth"
	$(PYTHON) -c 'import zipfile; zipfile.ZipFile("$(GPU)/cuda.ukb").extract("requirements.txt", "$(GPU)")'
	$(GPU)/venv/bin/pip install --quiet --find-links $(GPU) -r $(GPU)/requirements.txt \
	  "torch==$$($(PYTHON) -c 'from importlib.metadata import version; print(version("torch"))')"
	$(GPU)/venv/bin/pip install --quiet --no-deps --force-reinstall $(GPU)/ukbench-*.whl
	$(GPU)/venv/bin/python benchmarks/cuda_on_gpu.py $(GPU) $(ARGS)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-ci: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[ascend]'
	touch $@

# The oldest NVRTC, whose PTX loads on every driver for CUDA 13.
$(VENV)/.installed-cuda: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[cuda]' 'nvidia-cuda-nvrtc==13.0.*'
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(OTHER_IREE)/tools:
	$(PYTHON) -m venv $(OTHER_IREE)
	$(OTHER_IREE)/bin/pip install --quiet iree-base-compiler==3.12.0 iree-base-runtime==3.12.0
	mkdir $@ && cd $@ && ln -s ../lib/*/site-packages/iree/compiler/_mlir_libs/iree-compile \
	  ../lib/*/site-packages/iree/_runtime_libs/iree-*-module .
