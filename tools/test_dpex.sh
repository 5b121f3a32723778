#!/usr/bin/env bash
# Builds with DPC++ 2024.2 in an environment of its own, and tests that with numba-dpex.
set -euo pipefail
cd "$(dirname "$0")/.."

folder=$PWD/build/dpex
venv=$folder/venv
test -x "$venv/bin/python" || "${PYTHON:-python3}" -m venv "$venv"
"$venv/bin/pip" install --quiet cmake ninja "nanobind==3.1.*" py-rattler scikit-build-core
PYNEEDLE_DPCPP=2024.2 PYNEEDLE_NVIDIA=0 PYNEEDLE_FIXTURES=1 PATH=$venv/bin:$PATH \
  "$venv/bin/pip" install --quiet --no-build-isolation \
  --config-settings=build-dir="$folder/cmake" . hypothesis pytest torch==2.13.0

# Away from the checkout's own package, which is built for another runtime.
rm -rf "$folder/run"
mkdir "$folder/run"
cp -r tests benchmarks docs examples tools pyproject.toml README.md "$folder/run"
cd "$folder/run"
"$venv/bin/python" -c 'import pyneedle; pyneedle.ones(1).item()' # with no setting
LD_LIBRARY_PATH=$venv/lib "$venv/bin/python" -m pytest -m "not full and not workstation" \
  --ignore=tests/layers/test_gpt2.py "$@" # this environment has no transformers
