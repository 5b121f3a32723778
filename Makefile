# Sets everything up on first use: a virtual environment, a SYCL compiler, and the extension,
# which is built into pyneedle/. Later calls redo only what changed.

PYTHON ?= python3
VENV ?= .venv
BUILD_TYPE ?= Release
WORKERS ?= 2

BIN := $(abspath $(VENV))/bin
INSTALLED := $(VENV)/.installed
BUILD := build/$(BUILD_TYPE)
CPP_FILES = $(shell find sycl_src examples/cpp tests -name '*.cpp' -o -name '*.hpp')
KERNEL_TESTS := tests/tensors tests/layers \
	$(patsubst %,tests/core/test_%.py,conv int8_adam_kernels layer_kernels matmul optimizer_kernels tape training views winograd)
CAPTURE_TESTS := tests/capture tests/training/test_checkpointing.py
ANY_ALLOCATOR := not full and not workstation and not default_allocator
# Much of a test's time goes to one core: compiling kernels, or the reference.
PYTEST = "$(BIN)/python" -m pytest -n $(WORKERS) --dist loadgroup
ON_MOCK_CUDA = LD_LIBRARY_PATH="$(abspath $(BUILD))/mock_cuda"
export PATH := $(BIN):$(PATH)

.PHONY: build debug demo test test-pocl test-gpu-schedule check-nvidia test-nvidia test-dpex \
	test-bare test-allocator-modes test-full bench lint lint-quick format clean browser

# It adds NVIDIA code if it finds the driver. PYNEEDLE_NVIDIA overrides that, and is remembered.
build: $(BUILD)/build.ninja
	$(if $(PYNEEDLE_NVIDIA),cmake $(BUILD) -DPYNEEDLE_NVIDIA="$(PYNEEDLE_NVIDIA)")
	cmake --build $(BUILD) --parallel $(shell nproc)
	@"$(BIN)/python" tools/place_extension.py $(BUILD)

debug:
	$(MAKE) build BUILD_TYPE=RelWithDebInfo

demo: build
	"$(BIN)/python" -m pyneedle train

test: build $(INSTALLED)-test browser
	$(PYTEST)

# The kernel, autograd and capture tests on a second vendor's driver.
test-pocl: build $(INSTALLED)-test
	OCL_ICD_FILENAMES="$$("$(BIN)/python" tools/pocl.py)" SYCL_CACHE_PERSISTENT=0 \
		$(PYTEST) --device cpu:0 $(KERNEL_TESTS) $(CAPTURE_TESTS)

# The same tests on the GPU schedules, run on the CPU; then those that are only for them.
test-gpu-schedule: build $(INSTALLED)-test
	PYNEEDLE_SCHEDULE=gpu $(PYTEST) -m "not full and not gpu_schedule and not slow_on_gpu_schedule" \
		$(KERNEL_TESTS) $(CAPTURE_TESTS) \
		$(patsubst %,tests/core/test_%.py,elementwise_paths item_kernel_paths reduction_sizes)
	PYNEEDLE_SCHEDULE=gpu $(PYTEST) -m "not full and gpu_schedule"

# Adds NVIDIA code to the build, and checks that no kernel lacks it, and no important one spills.
check-nvidia:
	$(MAKE) build PYNEEDLE_NVIDIA=$(or $(PYNEEDLE_NVIDIA),sm_80)
	"$(BIN)/python" tools/check_nvidia.py $(BUILD)

# That build, through our CUDA adapter, on a mock of NVIDIA's driver.
test-nvidia: check-nvidia $(INSTALLED)-test
	cmake --build $(BUILD) --target mock_cuda --parallel $(shell nproc)
	$(ON_MOCK_CUDA) $(PYTEST) tests/nvidia

# The core tests and numba-dpex's, on a build with DPC++ 2024.2.
test-dpex:
	PYTHON="$(PYTHON)" tools/test_dpex.sh tests/dpex $(KERNEL_TESTS) \
		$(patsubst %,tests/core/test_%.py,lifetime pool runtime)

# In a Debian root with no compiler: pip, the demo, and the core tests on the newest Python.
test-bare:
	PYTHON="$(PYTHON)" tools/test_bare.sh -n $(WORKERS) --dist loadgroup tests/core

# The tests under debug mode's poison and guards, and with every block straight from the driver.
test-allocator-modes: build $(INSTALLED)-test
	PYNEEDLE_DEBUG=1 $(PYTEST) -m "$(ANY_ALLOCATOR)"
	PYNEEDLE_NO_POOL=1 $(PYTEST) -m "$(ANY_ALLOCATOR)"

test-full: build $(INSTALLED)-test browser test-nvidia test-dpex test-bare test-allocator-modes
	"$(BIN)/python" -m pytest -m full
	PYNEEDLE_SCHEDULE=gpu "$(BIN)/python" -m pytest tests/core/test_long_sums.py
	PYNEEDLE_SCHEDULE=gpu $(PYTEST) -m "not full and slow_on_gpu_schedule"
	$(ON_MOCK_CUDA) "$(BIN)/python" -m pytest -m full tests/nvidia
	cmake -S . -B build/sm_90 -G Ninja -DCMAKE_BUILD_TYPE=Release -DPYNEEDLE_NVIDIA=sm_90 \
		-DPython_EXECUTABLE="$(BIN)/python"
	cmake --build build/sm_90 --target pyneedle_nvidia pyneedle_fixtures_nvidia \
		--parallel $(shell nproc)
	"$(BIN)/python" tools/check_nvidia.py build/sm_90 $(BUILD)/_core.*.so

# A benchmark that misses its goal does not keep the others from running.
BENCHMARKS := "benchmarks --compile" "benchmarks.budgets --compile" \
	$(addprefix benchmarks.,compiled finetune ops planning sampling tracing scaling)
bench: build $(INSTALLED)-bench browser
	@missed=; for each in $(BENCHMARKS); do \
		echo "python -m $$each"; "$(BIN)/python" -m $$each || missed="$$missed $$each;"; \
	done; test -z "$$missed" || { echo "Failed:$$missed"; exit 1; }

# Nothing is compiled. The folder gives clang-tidy its list of sources, the CUDA adapter's too.
lint: lint-quick
	cmake --log-level=WARNING -S . -B build/lint -G Ninja -DPYNEEDLE_NVIDIA=1 \
		-DCMAKE_BUILD_TYPE=Release -DPython_EXECUTABLE="$(BIN)/python"
	"$(BIN)/python" tools/clang_tidy.py build/lint

# All but clang-tidy, the fastest first. It needs no SYCL compiler.
lint-quick: $(INSTALLED)-dev
	ruff check .
	ruff format --check .
	@clang-format --dry-run --Werror $(CPP_FILES)
	mypy

format: $(INSTALLED)-style
	ruff format .
	ruff check --fix .
	@clang-format -i $(CPP_FILES)

clean:
	rm -rf build pyneedle/_core.*.so pyneedle/libur_adapter_cuda.so.0

browser:
	@tools/install_chromium.sh

# An editable install of the Python sources alone; CMake builds the extension, incrementally.
INSTALL_EXTRA = "$(BIN)/python" -m pip install --quiet --editable ".[$*]" \
	--config-settings=wheel.cmake=false --config-settings=editable.mode=inplace

# Without python3-venv, Debian leaves an environment that has a Python and no pip.
$(INSTALLED)-build: $(INSTALLED)-%: pyproject.toml
	test -x "$(BIN)/pip" || $(PYTHON) -m venv $(VENV)
	$(INSTALL_EXTRA)
	touch $@

$(INSTALLED)-%: $(INSTALLED)-build
	$(INSTALL_EXTRA)
	touch $@

$(BUILD)/build.ninja: | $(INSTALLED)-build
	cmake -S . -B $(BUILD) -G Ninja -DCMAKE_BUILD_TYPE=$(BUILD_TYPE) \
		-DPython_EXECUTABLE="$(BIN)/python"
