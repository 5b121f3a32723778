"""A CPU's choice of a tile for bfloat16, and the driver's code for vdpbf16ps, on any CPU."""

import json
import re
from pathlib import Path

import pytest
from support import output_of, run_command

from pyneedle import _core
from pyneedle.runtime import processor

pytestmark = [
    pytest.mark.workstation,
    pytest.mark.cpu_schedule,
]

SPIRV_MAGIC = b"\x03\x02\x23\x07"
INTRINSIC = b"llvm.x86.avx512bf16.dpbf16ps.512"


def path_of(**variables):
    unset = dict.fromkeys(["PYNEEDLE_BF16", "CL_CONFIG_CPU_TARGET_ARCH", "PYNEEDLE_MAX_LANES"])
    result = run_command("-m", "pyneedle", "devices", "--json", env=unset | variables)
    assert result.returncode == 0, result.stderr
    *text, last = result.stdout.splitlines()
    path = json.loads(last)["devices"][0]["bfloat16"]
    assert f"  bfloat16 {path}" in text
    return path


def native_kernels():
    modules = Path(_core.__file__).read_bytes().split(SPIRV_MAGIC)[1:]
    return [re.search(rb"_ZTS\w+", each)[0].decode() for each in modules if INTRINSIC in each]


def innermost_loops(assembly):
    """The runs of instructions that end in a jump back to their own start, and hold no other."""
    lines = re.findall(r"^ *([0-9a-f]+):\s+(\w+)\t?(.*)$", assembly, re.M)
    places = {f"0x{address}": index for index, (address, _, _) in enumerate(lines)}
    for end, (_, name, operands) in enumerate(lines):
        start = places.get(operands.split(" ")[0], end) if name.startswith("j") else end
        if start < end and not any(name.startswith("j") for _, name, _ in lines[start:end]):
            yield [f"{name} {operands}" for _, name, operands in lines[start:end]]


def test_the_instruction_is_used_where_it_is_faster():
    is_amd = "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    expected = is_amd and "avx512_bf16" in processor.flags()
    assert (path_of() == "on vdpbf16ps") == expected


@pytest.mark.parametrize("wish", ["widen", "twin"])
def test_the_variable_overrules_the_choice(wish):
    assert path_of(PYNEEDLE_BF16=wish).endswith(f"PYNEEDLE_BF16 is {wish}")


def test_a_target_that_would_abort_the_driver_never_gets_the_instruction():
    path = path_of(PYNEEDLE_BF16="native", CL_CONFIG_CPU_TARGET_ARCH="core-avx2")
    assert path.startswith("at float32's rate")


def test_an_unknown_value_is_refused():
    result = run_command("-m", "pyneedle", "devices", env={"PYNEEDLE_BF16": "fast"})
    assert result.returncode != 0 and "must be native, twin or widen" in result.stderr


def test_the_build_renames_every_intrinsic():
    assert b"__vm." not in Path(_core.__file__).read_bytes()
    kernels = " ".join(native_kernels())
    for family in ("MatmulProblem", "PatchProduct", "AttentionForward", "rnn", "known_product"):
        assert re.search(family, kernels), family


@pytest.mark.parametrize(
    ("pattern", "least"),
    [("MatmulProblem.*RoundToResult", 24), pytest.param("", 1, marks=pytest.mark.full, id="all")],
)
def test_the_driver_keeps_the_tile_in_registers(tmp_path, pattern, least):
    kernels = [name for name in native_kernels() if re.search(pattern, name)]
    script = f"""
        import pyneedle as ndl
        print(len(ndl._core.testing.compile_kernels(ndl.device("cpu"), {"|".join(kernels)!r})))
    """
    variables = {
        "CL_CONFIG_CPU_TARGET_ARCH": "sapphirerapids",
        "CL_CONFIG_DUMP_DISASSEMBLY": "true",
        "SYCL_CACHE_PERSISTENT": "0",
    }
    assert int(output_of(script, env=variables, cwd=tmp_path)) == len(kernels) > 0
    listings = [path.read_text() for path in tmp_path.glob("*.asm")]
    assert len(listings) == len(kernels)
    assert all(listing.count("vdpbf16ps") >= least for listing in listings)
    loops = [loop for listing in listings for loop in innermost_loops(listing)]
    hottest = max(loops, key=lambda loop: sum("vdpbf16ps" in line for line in loop))
    assert sum("vdpbf16ps" in line for line in hottest) >= 24
    assert not [line for line in hottest if re.search(r"%zmm\d+, .*\(", line)]  # no stores
