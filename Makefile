# Sets everything up on first use: a virtual environment, a SYCL compiler, and the extension,
# which is built into pyneedle/. Later calls redo only what changed.

PYTHON ?= python3
VENV ?= .venv
BUILD_TYPE ?= Release

BIN := $(abspath $(VENV))/bin
BUILD := build/$(BUILD_TYPE)
CPP_FILES = $(shell find sycl_src -name '*.cpp' -o -name '*.hpp')
export PATH := $(BIN):$(PATH)

.PHONY: build debug demo test test-pocl test-full bench lint format clean browser

# PYNEEDLE_NVIDIA=1 adds NVIDIA code. The build remembers it until PYNEEDLE_NVIDIA=0.
build: $(BUILD)/build.ninja
	$(if $(PYNEEDLE_NVIDIA),cmake $(BUILD) -DPYNEEDLE_NVIDIA="$(PYNEEDLE_NVIDIA)")
	cmake --build $(BUILD) --parallel $(shell nproc)
	@"$(BIN)/python" tools/place_extension.py $(BUILD)

debug:
	$(MAKE) build BUILD_TYPE=RelWithDebInfo

demo: build
	"$(BIN)/python" -m pyneedle train

test: build browser
	"$(BIN)/python" -m pytest

# The kernel and autograd tests on a second vendor's driver.
test-pocl: build
	OCL_ICD_FILENAMES="$$("$(BIN)/python" tools/pocl.py)" SYCL_CACHE_PERSISTENT=0 \
		"$(BIN)/python" -m pytest --device cpu:0 tests/tensors tests/layers \
		$(patsubst %,tests/core/test_%.py,conv layer_kernels matmul optimizer_kernels tape training views)

test-full: build browser
	"$(BIN)/python" -m pytest -m full

bench: build
	"$(BIN)/python" -m benchmarks
	"$(BIN)/python" -m benchmarks.tracing

lint: build
	ruff check .
	ruff format --check .
	mypy
	@clang-format --dry-run --Werror $(CPP_FILES)
	"$(BIN)/python" tools/clang_tidy.py $(BUILD)

format: $(VENV)/.installed
	ruff format .
	ruff check --fix .
	@clang-format -i $(CPP_FILES)

clean:
	rm -rf build pyneedle/_core.*.so

browser:
	@tools/install_chromium.sh

# An editable install of the Python sources alone; CMake builds the extension, incrementally.
$(VENV)/.installed: pyproject.toml
	test -x "$(BIN)/python" || $(PYTHON) -m venv $(VENV)
	"$(BIN)/python" -m pip install --quiet --editable ".[dev]" \
		--config-settings=wheel.cmake=false --config-settings=editable.mode=inplace
	touch $@

$(BUILD)/build.ninja: | $(VENV)/.installed
	cmake -S . -B $(BUILD) -G Ninja -DCMAKE_BUILD_TYPE=$(BUILD_TYPE) \
		-DPython_EXECUTABLE="$(BIN)/python"
