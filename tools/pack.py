"""Pack a build, its runtime libraries, the tests and the benchmarks for an offline GPU machine.

The archive holds Intel's runtime: it is for your own machines, not for publishing.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from conda_cache import InstallError, ensure
from cuda_toolkit import find_toolkit
from toolchain import find_compiler

ROOT = Path(__file__).resolve().parent.parent
FOLDER = "pyneedle-offline"
ADAPTER = "libur_adapter_cuda.so.0"
# What they need comes too. OpenCL's adapter lets a CPU driver stand in for the GPU.
RUNTIME = ("libsycl.so.8", "libur_adapter_opencl.so.0")
NOTICE = "pyneedle: downloading the target's Python from conda-forge for its headers, to {prefix}"
PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_27_x86_64", "manylinux2014_x86_64")


def build_extension(python: str, nvidia: str) -> Path:
    prefix = ensure("python", [f"python={python}"], NOTICE, "It needs Python 3.11 or later.")
    build = ROOT / "build" / f"pack-{python}"
    nanobind = [sys.executable, "-m", "nanobind", "--cmake_dir"]
    options = {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_CXX_COMPILER": find_compiler(),
        "Python_EXECUTABLE": prefix / "bin/python",
        "nanobind_ROOT": subprocess.check_output(nanobind, text=True).strip(),
        "PYNEEDLE_NVIDIA": nvidia,
    }
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    if nvidia != "0":
        env["CUDA_PATH"] = str(find_toolkit())  # the target's Python could not download it
    defines = [f"-D{name}={value}" for name, value in options.items()]
    configure = ["cmake", "-S", str(ROOT), "-B", str(build), "-GNinja", *defines]
    subprocess.run(configure, env=env, stdout=subprocess.DEVNULL, check=True)
    subprocess.run(["cmake", "--build", build, f"-j{os.cpu_count()}"], env=env, check=True)
    (extension,) = build.glob("_core.*.so")
    return extension


def needed_libraries(library: Path) -> list[str]:
    downloaded = Path(find_compiler()).with_name("x86_64-conda-linux-gnu-readelf")
    readelf = downloaded if downloaded.exists() else "readelf"
    dynamic = subprocess.check_output([readelf, "-d", library], text=True, env={"LC_ALL": "C"})
    return re.findall(r"\(NEEDED\).*\[(.+)\]", dynamic)


def runtime_libraries(folder: Path, adapter: Path | None) -> dict[str, Path]:
    """Those of `folder`, or beside the adapter, that are needed. The rest is the system's."""
    found = {name: folder / name for name in RUNTIME}
    if adapter:
        found[ADAPTER] = adapter
    folders = [folder, adapter.parent] if adapter else [folder]
    pending = list(found.values())
    while pending:
        for name in needed_libraries(pending.pop()):
            path = next((each / name for each in folders if (each / name).is_file()), None)
            if path and name not in found and not _is_the_systems(name):
                found[name] = path
                pending.append(path)
    return found


def _is_the_systems(name: str) -> bool:
    system = r"ld-|lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s|cuda|nvidia-.*)\.so"
    return re.match(system, name) is not None


def install_wheels(names: Sequence[str], python: str, folder: Path) -> None:
    record = folder.with_suffix(".txt")
    if record.exists() and record.read_text() == "\n".join(names):
        return
    record.unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    if names:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        target = ["--only-binary=:all:", f"--python-version={python}", f"--target={folder}"]
        platforms = [f"--platform={platform}" for platform in PLATFORMS]
        subprocess.run([*pip, *target, *platforms, "--", *names], check=True)
    record.write_text("\n".join(names))


def checkout_files() -> Iterator[str]:
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            yield name


def pack(arguments: argparse.Namespace) -> None:
    libraries = runtime_libraries(Path(sys.prefix) / "lib", arguments.adapter)
    extension = build_extension(arguments.python, arguments.nvidia)
    build = extension.parent
    wheels = build / "wheels"
    install_wheels(arguments.wheel, arguments.python, wheels)

    # The wheels lie beside the package, so that one entry of PYTHONPATH finds both.
    members = {path.name: path for path in wheels.glob("*") if path.name not in ("bin", "share")}
    output = arguments.output.resolve()
    members |= {name: ROOT / name for name in checkout_files() if ROOT / name != output}
    members |= {f"lib/{name}": path for name, path in libraries.items()}
    members |= {f"pyneedle/{path.name}": path for path in [extension, *build.glob(ADAPTER)]}
    members["run"] = ROOT / "tools/offline_run.py"
    output.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(output, "w:gz", compresslevel=4, dereference=True) as archive:
        for name, path in members.items():
            archive.add(path, f"{FOLDER}/{name}")
    print(f"{output}: {output.stat().st_size / 1e6:.1f} MB. Unpack it, and run {FOLDER}/run")


def _python_version(text: str) -> str:
    if not re.fullmatch(r"3\.\d+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a version such as 3.12")
    return text


def _adapter(text: str) -> Path:
    path = Path(text)
    if not path.is_file() or b"urGetDeviceProcAddrTable" not in path.read_bytes():
        raise argparse.ArgumentTypeError(f"{text} is not an adapter's library, as {ADAPTER} is")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--python", required=True, type=_python_version, help="the target's version, as 3.12")
    add("--adapter", type=_adapter, help=f"a {ADAPTER} to use in place of pyneedle's own")
    add("--nvidia", default="sm_80", help="the GPU's architecture (default: sm_80), or 0")
    add("--wheel", action="append", default=[], help="a package that the target lacks; repeatable")
    add("--output", type=Path, default=ROOT / ".gpu" / f"{FOLDER}.tar.gz")
    try:
        pack(parser.parse_args())
    except (InstallError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"pyneedle: packing failed: {error}")


if __name__ == "__main__":
    main()
