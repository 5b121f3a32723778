"""Compiled kernels outlive a process, and no state of the cache changes a result."""

import os
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import run_script

pytestmark = pytest.mark.workstation

_SCRIPT = """
    import pyneedle as ndl
    print("result", (ndl.Tensor([1.0, 2.0]) * 3).numpy().tolist())
    print(ndl.runtime.kernel_cache.status)
"""
_HIT, _MISS = "using cached device binary", "device binary has been cached"


def run(cache, script=_SCRIPT, **settings):
    unset = dict.fromkeys(("SYCL_CACHE_PERSISTENT", "SYCL_CACHE_DIR", "OCL_ICD_FILENAMES"))
    env = {**unset, "PYNEEDLE_DEVICE": "cpu", "PYNEEDLE_CACHE_DIR": cache, "SYCL_CACHE_TRACE": 1}
    env["ONEAPI_DEVICE_SELECTOR"] = "opencl:cpu"
    result = run_script(script, env=env | settings)
    assert result.returncode == 0 and "result [3.0, 6.0]" in result.stdout, result.stderr
    return result.stdout + result.stderr


def test_cold_at_once_warm_and_damaged(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        assert any(_MISS in output for output in pool.map(run, [tmp_path] * 2))
    (archive,) = (tmp_path / "kernels").iterdir()
    warm = run(tmp_path)
    assert _HIT in warm and _MISS not in warm and str(archive) in warm

    sound = archive.read_bytes()
    code = sound.index(b"\x7fELF") + 600  # zeros here make the driver end the process
    for damaged in (sound[:code] + bytes(3000) + sound[code + 3000 :], sound[: len(sound) // 2]):
        archive.write_bytes(damaged)
        assert _HIT not in run(tmp_path)
        with zipfile.ZipFile(archive) as repaired:
            assert repaired.namelist() and repaired.testzip() is None


def test_children_and_killed_processes_leave_nothing_behind(tmp_path):
    abandoned = tmp_path / "kernels" / "process-killed"
    abandoned.mkdir(parents=True)
    os.utime(abandoned, (0, 0))
    parent = f"""
        import os, subprocess, sys, textwrap
        import pyneedle as ndl
        ndl.devices()
        folder = os.environ["SYCL_CACHE_DIR"]
        os.utime(folder, (0, 0))
        subprocess.run([sys.executable, "-c", textwrap.dedent({_SCRIPT!r})], check=True)
        assert os.listdir(folder) == []
    """
    run(tmp_path, parent)
    assert [path.suffix for path in (tmp_path / "kernels").iterdir()] == [".zip"]


def test_it_stands_back_for_the_users_setting_and_an_unusable_folder(tmp_path):
    assert "left to SYCL" in run(tmp_path, SYCL_CACHE_PERSISTENT=0)
    assert not (tmp_path / "kernels").exists()
    (tmp_path / "kernels").write_text("a file")
    assert "off: " in run(tmp_path)


def test_it_is_off_beside_another_driver(tmp_path, with_pocl):
    output = run(tmp_path, OCL_ICD_FILENAMES=with_pocl["OCL_ICD_FILENAMES"])
    assert "left to the drivers" in output and not (tmp_path / "kernels").exists()
