# Every target does its own set-up. ARGS is passed on: make test ARGS="-k trsv".

# What .venv gets when the active Python has no PyTorch.
TORCH ?= torch==2.11.0
VENV := .venv
CASES ?= 100000

# $(call has,python,module) is non-empty if the module is installed. Importing it would take seconds.
has = $(shell $(1) -c "import importlib.util as u; print('yes' if u.find_spec('$(2)') else '')" 2>/dev/null)
# $(call require,modules) installs those that are missing, so a complete environment needs no network.
missing = $(strip $(foreach module,$(1),$(if $(call has,$(PYTHON),$(module)),,$(module))))
require = $(if $(call missing,$(1)),$(PYTHON) -m pip install $(call missing,$(1)))
# A new environment of Python 3.10 or 3.11 has a setuptools that is too old. Only ninja builds in parallel.
build_tools = $(strip $(if $(call has,$(PYTHON),setuptools.command.bdist_wheel),,"setuptools>=70.1") \
                      $(if $(shell command -v ninja),,$(call missing,ninja)))
require_build_tools = $(if $(build_tools),$(PYTHON) -m pip install $(build_tools))

ifndef PYTHON
  PYTHON := $(if $(call has,python3,torch),python3,$(VENV)/bin/python)
endif
ENVIRONMENT := $(if $(filter $(VENV)/bin/python,$(PYTHON)),$(VENV)/.complete)

# The tests and benchmarks start many processes. Where bytecode may not be written beside its source, as in
# many containers, each would spend seconds compiling PyTorch again.
ifdef PYTHONDONTWRITEBYTECODE
  export PYTHONDONTWRITEBYTECODE :=
  export PYTHONPYCACHEPREFIX ?= $(CURDIR)/build/pycache
endif

# One test worker a core, so none starts a pool of its own. Two threads still exercise the threaded CPU loops.
THREADS = 2
PARALLEL_ENV = OMP_NUM_THREADS=$(THREADS) OMP_WAIT_POLICY=passive TORCHINDUCTOR_COMPILE_THREADS=1
PARALLEL_PYTEST = $(PARALLEL_ENV) $(PYTHON) -m pytest -n auto --maxprocesses 16 --dist worksteal
PYTEST = $(if $(call has,$(PYTHON),xdist),$(PARALLEL_PYTEST),$(PYTHON) -m pytest)

CXX_FILES = $(shell find $(wildcard benchmarks csrc examples glass_torch tests) \
              -name '*.h' -o -name '*.hpp' -o -name '*.cpp' -o -name '*.cuh' -o -name '*.cu')

HOST_SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
# Python is not instrumented, so the runtimes are preloaded, and what it never frees is not reported.
# An impossible allocation must fail as it does without ASan, because the tests expect PyTorch's error.
ASAN_ENV = LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
           ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 GLASS_TEST_MARGIN=0 CUDA_VISIBLE_DEVICES=
ASAN_TESTS := $(patsubst %,tests/ops/test_%.py,cpu_backend errors generated in_place limits transpose) \
              tests/autograd/test_gradient_values.py

.PHONY: help build wheel demo test search sanitize asan bench lint tidy format clean

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-8s %s\n", $$1, $$2 }' Makefile

build: $(ENVIRONMENT) ## compile what has changed into glass_torch/
	$(require_build_tools)
	$(PYTHON) setup.py --quiet build_ext --inplace

wheel: export TORCH_CUDA_ARCH_LIST = 8.0;9.0;10.0;12.0+PTX
wheel: $(ENVIRONMENT) ## build one wheel for all recent GPUs into dist/
	$(require_build_tools)
	mkdir -p build
	$(PYTHON) -c "import torch; print('[build]\nbuild_base=build/wheel\n[egg_info]\ntag_build=+torch{}.{}.cu{}'.format( \
	  *torch.__version__.split('.')[:2], str(torch.version.cuda).replace('.', '')))" > build/wheel.cfg
	GLASS_REQUIRE_CUDA=1 DIST_EXTRA_CONFIG=build/wheel.cfg \
	  $(PYTHON) -m pip wheel --verbose --no-build-isolation --no-deps --wheel-dir dist .

demo: build ## run a small graph forward and backward, checked and timed beside PyTorch
	$(PYTHON) -m glass_torch

test: build ## run the tests, on CUDA too if there is a GPU
	$(call require,hypothesis numpy pytest tqdm)
	$(PYTEST) $(ARGS)

search: THREADS = 1
search: build ## check CASES generated cases from a new seed, on the GPU if there is one
	$(call require,hypothesis pytest)
	GLASS_TEST_CASES=$(CASES) $(PYTEST) tests/ops/test_generated.py $(ARGS)

sanitize: build ## run every CUDA kernel under compute-sanitizer's four tools
	$(call require,hypothesis pytest)
	$(PYTHON) -m tests.sanitize $(ARGS)

asan: $(ENVIRONMENT) ## test the CPU backend under AddressSanitizer and UBSan
	$(require_build_tools)
	$(call require,hypothesis pytest)
	GLASS_CPU_ONLY=1 CXXFLAGS="-O1 -g1 $(HOST_SANITIZERS)" LDFLAGS="$(HOST_SANITIZERS)" \
	  $(PYTHON) setup.py --quiet build --build-base build/asan --build-lib build/asan/lib
	$(ASAN_ENV) $(PYTEST) -o pythonpath=build/asan/lib --capture=sys $(ASAN_TESTS) $(ARGS)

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
	grep -oP '"file": "\K[^"]+\.cpp' build/compile_commands.json \
	  | xargs -L 1 -P $$(nproc) clang-tidy -p build --quiet --extra-arg=-fno-openmp \
	    --checks=-bugprone-suspicious-include

format: $(ENVIRONMENT) ## reformat the Python and the C++
	$(call require,ruff)
	$(PYTHON) -m ruff check --select I --fix
	$(PYTHON) -m ruff format
	clang-format -i $(CXX_FILES)

clean: ## remove everything built, but keep .venv
	rm -rf build dist glass_torch.egg-info glass_torch/lib glass_torch/_build_info.json

$(VENV)/.complete:
	python3 -m venv $(VENV)
	$(VENV)/bin/python -m pip install "$(TORCH)" "setuptools>=70.1" ninja numpy pytest-xdist
	touch $@
