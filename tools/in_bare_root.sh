#!/usr/bin/env bash
# What a user does on a machine with no compiler. test_bare.sh runs it; the arguments are pytest's.
set -euxo pipefail

# The newest Python that all run-time dependencies have wheels for, and the first PyTorch for it.
# conda-forge has no pytorch-cpu for that Python, so this is the large CUDA build.
newest=3.15
torch=2.15.0

if command -v cc c++ gcc g++ clang icpx ld as ar strip objcopy ||
  ls /usr/include/stdio.h || ls /usr/include/python3*/Python.h; then
  echo "This root is not bare: it has the above." >&2
  exit 1
fi

# Each build configures afresh for its own Python, and finds the other's kernels compiled.
forget_configuration() { rm -f build/Release/{CMakeCache.txt,build.ninja,.skbuild-info.json}; }

# pip, on Debian's Python.
forget_configuration
python3 -m venv ~/venv
~/venv/bin/pip install --verbose . --config-settings=build-dir=build/Release
(cd ~ && venv/bin/pyneedle train --json) | tail -n 1 | python3 -c '
import json, sys
print(result := json.load(sys.stdin))
assert result["test_accuracy"] > 0.8 and result["leaked_bytes"] == 0'

# make, on the newest.
forget_configuration
~/venv/bin/pip install --quiet py-rattler
prefix=$(PYTHONPATH=tools ~/venv/bin/python -c "
from conda_cache import ensure
print(ensure('python', ['python=$newest'], 'Downloading Python $newest to {prefix}', ''))")
[ "$(readlink -f .venv/bin/python)" = "$prefix/bin/python$newest" ] || rm -rf .venv
make demo PYTHON="$prefix/bin/python"

# A C++ program, as in docs/cpp.md.
(
  PATH=$PWD/.venv/bin:$PATH
  cmake --install build/Release --component cpp --prefix ~/installed
  cmake -S examples/cpp -B build/spirals -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_PREFIX_PATH="$HOME/installed" --toolchain ~/installed/lib/cmake/pyneedle/toolchain.cmake
  cmake --build build/spirals
  LD_LIBRARY_PATH=.venv/lib OCL_ICD_FILENAMES=$PWD/.venv/lib/libintelocl.so build/spirals/spirals cpu
)

.venv/bin/pip install --quiet --no-compile hypothesis pytest pytest-xdist "torch==$torch"
.venv/bin/python -m pytest "$@"
