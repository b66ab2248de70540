# Every target does its own set-up. ARGS is passed on: make test ARGS="-k trsv".

# What .venv gets when the active Python has no PyTorch.
TORCH ?= torch==2.11.0
VENV := .venv

# $(call has,python,module) is non-empty if the module is installed. Importing it would take seconds.
has = $(shell $(1) -c "import importlib.util as u; print('yes' if u.find_spec('$(2)') else '')" 2>/dev/null)
# $(call require,modules) installs those that are missing, so a complete environment needs no network.
missing = $(strip $(foreach module,$(1),$(if $(call has,$(PYTHON),$(module)),,$(module))))
require = $(if $(call missing,$(1)),$(PYTHON) -m pip install $(call missing,$(1)))

ifndef PYTHON
  PYTHON := $(if $(call has,python3,torch),python3,$(VENV)/bin/python)
endif
ENVIRONMENT := $(if $(filter $(VENV)/bin/python,$(PYTHON)),$(VENV)/.complete)

# One test worker a core, so none starts a pool of its own. Two threads still exercise the threaded CPU loops.
PARALLEL_ENV = OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive TORCHINDUCTOR_COMPILE_THREADS=1
PARALLEL_PYTEST = $(PARALLEL_ENV) $(PYTHON) -m pytest -n auto --maxprocesses 16 --dist worksteal
PYTEST = $(if $(call has,$(PYTHON),xdist),$(PARALLEL_PYTEST),$(PYTHON) -m pytest)

CXX_FILES = $(shell find $(wildcard benchmarks csrc examples glass_torch tests) \
              -name '*.h' -o -name '*.hpp' -o -name '*.cpp' -o -name '*.cuh' -o -name '*.cu')

.PHONY: help build demo test bench lint tidy format clean

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-7s %s\n", $$1, $$2 }' Makefile

build: $(ENVIRONMENT) ## compile what has changed into glass_torch/
	$(call require,setuptools)
	$(PYTHON) setup.py --quiet build_ext --inplace

demo: build ## run a small graph forward and backward, checked and timed beside PyTorch
	$(PYTHON) -m glass_torch

test: build ## run the tests, on CUDA too if there is a GPU
	$(call require,hypothesis pytest tqdm)
	$(PYTEST) $(ARGS)

bench: build ## time glass beside eager PyTorch, torch.compile and the memory floor
	$(call require,tqdm)
	$(PYTHON) -m benchmarks $(ARGS)

lint: $(ENVIRONMENT) ## run ruff, mypy and clang-format
	$(call require,ruff mypy matplotlib)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy
	clang-format --dry-run --Werror $(CXX_FILES)

# Without OpenMP: clang has no omp.h unless its own runtime is installed.
tidy: build ## run clang-tidy on the host C++
	find csrc -name '*.cpp' | xargs -n 1 -P $$(nproc) clang-tidy -p build --quiet --extra-arg=-fno-openmp

format: $(ENVIRONMENT) ## reformat the Python and the C++
	$(call require,ruff)
	$(PYTHON) -m ruff check --select I --fix
	$(PYTHON) -m ruff format
	clang-format -i $(CXX_FILES)

clean: ## remove everything built, but keep .venv
	rm -rf build dist glass_torch.egg-info glass_torch/_C.so glass_torch/_build_info.json

$(VENV)/.complete:
	python3 -m venv $(VENV)
	$(VENV)/bin/python -m pip install "$(TORCH)" "setuptools>=64" ninja numpy pytest-xdist
	touch $@
