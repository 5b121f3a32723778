"""The pool, the trace and the planner under the sanitizers, driven by fuzz_memory.cpp."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import ROOT, host_compiler

pytestmark = pytest.mark.workstation

SOURCES = [
    Path(__file__).with_name("fuzz_memory.cpp"),
    *sorted((ROOT / "sycl_src/memory").glob("*.cpp")),
    *sorted((ROOT / "sycl_src/plan").glob("placement*.cpp")),
]


@pytest.fixture(scope="module", params=["address,undefined", "thread"])
def fuzzer(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzzer")
    command = [host_compiler(), f"-fsanitize={request.param}", "-fno-sanitize-recover=all"]
    flags = "-std=c++20", "-g1", "-D_GLIBCXX_ASSERTIONS", f"-I{ROOT / 'sycl_src'}", "-c"

    def compile_one(source):
        subprocess.run([*command, *flags, source], cwd=folder, check=True)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(compile_one, SOURCES))
    subprocess.run([*command, "-pthread", *folder.glob("*.o"), "-o", folder / "fuzz"], check=True)
    return folder / "fuzz"


@pytest.mark.parametrize("seeds", [40, pytest.param(1000, marks=pytest.mark.full)])
def test_the_fuzzer_finds_nothing(fuzzer, seeds):
    # GCC 12's sanitizers cannot start under the address randomisation of newer kernels.
    fixed = ["setarch", "-R"]
    prefix = fixed if subprocess.run([*fixed, "true"], capture_output=True).returncode == 0 else []
    command = [*prefix, fuzzer, "0", str(seeds)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=3000)
    assert result.returncode == 0, result.stderr
    assert result.stdout == f"{seeds * 900} actions, {seeds} plans\n"
