"""The tools of the NVIDIA build: finding a toolkit, and the check of the code that ptxas made."""

import importlib
import subprocess
from pathlib import Path

import pytest
from support import ROOT, run_command

pytestmark = pytest.mark.workstation

# Each thread keeps `held` values alive across a barrier, and the bounds leave it 32 registers.
KERNEL = """
.version 8.0
.target sm_80
.address_size 64
.extern .shared .align 16 .b8 local[];
.visible .entry {symbol}(.param .u64 data) .maxntid 1024, 1, 1 .minnctapersm 2 {{
  .reg .f32 %f<{held}>;
  .reg .b32 %r<4>;
  .reg .u64 %p;
  ld.param.u64 %p, [data];
  {loads}
  bar.sync 0;
  {tensor_code}
  {stores}
  ret;
}}
"""
TENSOR_CODE = {
    "LDGSTS": "cp.async.cg.shared.global [local], [%p], 16;",
    "LDSM": "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r0, %r1, %r2, %r3}, [local];",
    "HMMA": "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
    " {%f0, %f1, %f2, %f3}, {%r0, %r1, %r2, %r3}, {%r0, %r1}, {%f0, %f1, %f2, %f3};",
}
SOURCES = {
    "GEMM": "kernels/gemm/matmul.cpp",
    "conv": "kernels/conv/conv.cpp",
    "attention": "kernels/attention/attention.cpp",
    "Adam": "kernels/optim/optim.cpp",
}


def symbol(launcher="for_each_team", element="f", rule="TensorAdam"):
    """The mangled name of launcher<element, rule, nd_item<1>>."""
    return f"_ZTS{len(launcher)}{launcher}I{element}{len(rule)}{rule}7nd_itemILi1EEE"


@pytest.fixture
def cuda_toolkit(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    return importlib.import_module("cuda_toolkit")


@pytest.fixture
def check(cuda_toolkit, tmp_path):
    """The check of a build that has a small kernel in each family, but for `changes`."""
    tools = cuda_toolkit.find_toolkit() / "bin"
    cuda_toolkit.find_disassembler()  # so that no check announces its download

    def report(stem, name, held, instructions=tuple(TENSOR_CODE)):
        """The source's object holds only its first kernel."""
        loads = "\n".join(f"ld.volatile.global.f32 %f{i}, [%p+{4 * i}];" for i in range(held))
        stores = "\n".join(f"st.volatile.global.f32 [%p+{4 * i}], %f{i};" for i in range(held))
        code = "\n".join(TENSOR_CODE[each] for each in instructions)
        text = KERNEL.format(symbol=name, held=held, loads=loads, tensor_code=code, stores=stores)
        (tmp_path / "kernel.ptx").write_text(text)
        command = [tools / "ptxas", "-v", "--gpu-name=sm_80", "kernel.ptx", "-o", "kernel.cubin"]
        log = subprocess.check_output(command, cwd=tmp_path, stderr=subprocess.STDOUT, text=True)
        if not Path(f"{stem}.o").exists():
            image = "--image3=kind=elf,sm=80,file=kernel.cubin"
            subprocess.check_call([tools / "fatbinary", f"--create={stem}.o", image], cwd=tmp_path)
        return log

    def run(launched=None, **changes):
        for family, source in SOURCES.items():
            stem = tmp_path / "nvidia" / source
            stem.parent.mkdir(parents=True, exist_ok=True)
            kernels = changes.get(family, [(symbol(), 4)])
            Path(f"{stem}.log").write_text("".join(report(stem, *each) for each in kernels))
        logs = "".join(f"{source}.log\n" for source in SOURCES.values())
        (tmp_path / "nvidia/logs.txt").write_text(logs)
        (tmp_path / "_core.test.so").write_text(f"\0{launched or symbol()}\0")
        return run_command(ROOT / "tools/check_nvidia.py", tmp_path)

    return run


@pytest.mark.parametrize("family", SOURCES)
def test_a_float32_kernel_that_spills_fails_the_check(check, family):
    result = check(**{family: [(symbol(), 64)]})
    (problem,) = result.stderr.splitlines()
    assert result.returncode == 1 and problem.startswith(SOURCES[family]) and "spills" in problem


def test_other_kernels_may_spill(check):
    others = [(symbol(element="d", rule="Adam"), 64), (symbol(rule="Sgd"), 64)]
    result = check(Adam=[(symbol(), 4), *others])
    assert result.returncode == 0 and "Adam: 1 float32 kernels" in result.stdout


@pytest.mark.parametrize("kernels", [[], [(symbol("for_each_task"), 4)]])
def test_a_family_without_a_gpu_kernel_fails_the_check(check, kernels):
    result = check(conv=kernels)
    assert result.returncode == 1
    assert result.stderr.splitlines() == [
        "found no float32 conv kernel",
        "found no conv kernel that holds HMMA, LDSM, LDGSTS",
    ]


@pytest.mark.parametrize(
    ("instructions", "problem"),
    [
        (["LDGSTS", "HMMA"], "no LDSM in"),
        (["LDGSTS"], "no HMMA or LDSM in"),
        (["LDSM", "HMMA"], "found no GEMM kernel that holds"),
    ],
)
def test_machine_code_without_an_instruction_fails_the_check(check, instructions, problem):
    result = check(GEMM=[(symbol(), 4, instructions)])
    assert result.returncode == 1 and problem in result.stderr


def test_a_kernel_without_nvidia_code_fails_the_check(check):
    result = check(launched=symbol("elsewhere"))
    assert result.returncode == 1 and "no NVIDIA code for elsewhere<float" in result.stderr


@pytest.mark.parametrize(("version", "is_taken"), [(12040, True), (13000, False)])
def test_the_users_toolkit_comes_first_if_it_fits(
    cuda_toolkit, tmp_path, monkeypatch, capsys, version, is_taken
):
    for part in cuda_toolkit.PARTS:
        (tmp_path / part).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / part).write_text(f"#define CUDA_VERSION {version}\n")
    monkeypatch.setenv("CUDA_PATH", str(tmp_path))
    assert (cuda_toolkit.users_toolkit() == tmp_path) == is_taken
    assert (f"{tmp_path}: it is not CUDA 12" in capsys.readouterr().err) != is_taken
