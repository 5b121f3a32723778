"""A device without float64: the CPU's driver, behind a library that hides the extension.

SYCL then refuses every kernel that has a double in it, as it would on such a GPU.
"""

import subprocess

import pytest
from support import output_of, run_command

pytestmark = pytest.mark.workstation

HIDE_FLOAT64 = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

int clGetDeviceInfo(void* device, unsigned name, size_t size, void* value, size_t* needed) {
  __typeof__(clGetDeviceInfo)* real = dlsym(dlopen("libOpenCL.so.1", RTLD_LAZY), __func__);
  int status = real(device, name, size, value, needed);
  const unsigned extensions = 0x1030, double_config = 0x1032;
  if (status != 0 || value == NULL) return status;
  if (name == double_config) memset(value, 0, size);
  char* found = name == extensions ? strstr(value, "cl_khr_fp64") : NULL;
  if (found != NULL) memset(found, ' ', strlen("cl_khr_fp64"));
  return status;
}
"""


@pytest.fixture(scope="module")
def without_float64(tmp_path_factory):
    library = tmp_path_factory.mktemp("driver") / "hide_float64.so"
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-ldl", "-o", library]
    subprocess.run(compiler, input=HIDE_FLOAT64, text=True, check=True)
    return {"LD_PRELOAD": library, "PYNEEDLE_DEVICE": "cpu"}


# Nearly all of its time is compiling kernels, which the tests of that schedule do anyway.
@pytest.mark.parametrize("schedule", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu_schedule)])
def test_every_family_runs_in_float32(without_float64, schedule):
    env = {**without_float64, "PYNEEDLE_SCHEDULE": schedule}
    result = run_command("-m", "pyneedle", "check", "--device=cpu", env=env, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr


def test_float64_is_refused_by_name(without_float64):
    script = """
        import numpy as np, pyneedle as ndl
        x = ndl.Tensor(np.ones(3))
        print(ndl.device().has_float64, x.dtype, (x / 4 + 0.5).sum().item())
        for work in (lambda: ndl.ones(1, dtype="float64"), lambda: x.astype("float64")):
            try:
                work()
            except (TypeError, ValueError) as error:
                print(error)
    """
    summary, *errors = output_of(script, env=without_float64).splitlines()
    assert summary == "False float32 2.25" and len(errors) == 2
    assert all("float64" in error and "cpu:0" in error for error in errors)
