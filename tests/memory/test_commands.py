"""`pyneedle trace`, `pyneedle report`, the pytest plugin and the examples, each as a process."""

import json
import re
import textwrap

import numpy as np
import pytest
import safetensors.numpy
from memory_support import MIB, line_of
from support import ROOT, run_command

import pyneedle as ndl
from pyneedle.cli import main, outputs


def write(path, source):
    path.write_text(textwrap.dedent(source))
    return path


@pytest.mark.default_allocator
def test_a_script_that_dies_of_memory_still_leaves_its_trace(tmp_path, capsys):
    write(tmp_path / "sibling.py", "ROWS = 256")
    source = """
        import os, sys
        import pyneedle as ndl
        from sibling import ROWS

        def main():
            print(__name__, sys.argv[1:])
            os.chdir("/")
            kept = []
            while True:
                kept.append(ndl.ones(ROWS, 1024))  # grows

        main()
    """
    script = write(tmp_path / "my job.py", source)
    options = ["--json", "--limit", 8 * MIB, script.name, "--json", "--", "a b"]
    result = run_command("-m", "pyneedle", "trace", *options, cwd=tmp_path)
    assert result.returncode == 1, result.stderr
    assert result.stdout.startswith("__main__ ['--json', '--', 'a b']")
    assert "OutOfMemoryError" in result.stderr
    assert "cli/trace.py" not in result.stderr
    assert "held by `kept[*]`" in result.stdout
    facts = json.loads(result.stdout.splitlines()[-1])
    assert (facts["peak_live_bytes"], facts["exit_status"]) == (8 * MIB, 1)
    found = [(finding["kind"], finding["line"]) for finding in facts["findings"]]
    assert found == [(kind, line_of("grows", script)) for kind in ("out_of_memory", "growth")]

    saved = tmp_path / "my job.trace.json"
    assert [frame.function for frame in ndl.memory.load_trace(saved).leaks()[0].stack] == [
        "main",
        "<module>",
    ]
    for kind, suffix in (("html", "html"), ("chrome", "chrome.json"), ("torch", "pickle")):
        assert main(["report", "--json", "--format", kind, str(saved)]) == 0
        output = json.loads(capsys.readouterr().out.splitlines()[-1])["output"]
        assert output == str(tmp_path / f"my job.trace.{suffix}")
        assert b"my job.py" in (tmp_path / output).read_bytes()


def test_a_leak_inside_main_is_found_with_no_module_or_backward(tmp_path):
    source = """
        import pyneedle as ndl

        def main():
            w, losses = ndl.ones(8, 8, requires_grad=True), []
            for _ in range(10):
                losses.append((ndl.ones(4, 8) @ w).sum())

        main()
    """
    result = run_command(
        "-m", "pyneedle", "trace", write(tmp_path / "job.py", source), cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr
    assert "held by a kept graph: `losses[*]`" in result.stdout


def test_the_scripts_exit_status_is_kept(tmp_path):
    script = write(tmp_path / "job.py", "import pyneedle as ndl; x = ndl.empty(64); exit(3)")
    result = run_command("-m", "pyneedle", "trace", "-o", tmp_path / "t", script)
    assert (result.returncode, result.stderr) == (3, "")
    assert [leak.holder for leak in ndl.memory.load_trace(tmp_path / "t").leaks()] == ["x"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trace", "name the script"),
        ("trace missing.py", "missing.py"),
        ("trace -- -missing.py", "-missing.py"),
        ("trace -o nowhere/t.json job.py", "there is no folder"),
        ("trace -o job.py job.py", "would overwrite the script"),
        ("train --data good.json --save ./good.json", "would overwrite the data"),
        ("trace -o other.py job.py", "would overwrite other.py, which is no trace"),
        ("trace -o link job.py", "would overwrite link, which is no trace"),
        ("report good.json -o job.py", "would overwrite job.py, which is no report"),
        ("report good.json --format torch -o other.py", "would overwrite other.py"),
        ("report good.json", "would overwrite good.html"),
        ("train --save job.py", "would overwrite job.py, which is no checkpoint"),
        ("train --save published", "would overwrite published, which is no checkpoint"),
        ("report job.py", "job.py is not a pyneedle trace"),
        ("report good.json -o good.json", "is the trace itself"),
        ("report good.json -o nowhere/page.html", "nowhere"),
    ],
)
def test_bad_arguments_get_one_line(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "job.py", "print('ran')")
    with ndl.memory.trace() as tr:
        tr.save("good.json")
    write(tmp_path / "good.html", "<!doctype html><title>My page</title>")
    (tmp_path / "link").symlink_to(write(tmp_path / "other.py", "ROWS = 2"))
    safetensors.numpy.save_file({"weight": np.ones(2)}, "published")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(arguments.split()) == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert message in printed.err


def test_a_command_replaces_an_empty_file_and_its_own_earlier_output(tmp_path):
    saved, output = tmp_path / "run.json", tmp_path / "output"
    with ndl.memory.trace() as tr:
        tr.save(saved)
    assert outputs.claim(saved, outputs.TRACE) == saved
    output.touch()
    for kind, opening in (("html", b"<"), ("chrome", b"{"), ("torch", b"\x80"), ("html", b"<")):
        assert main(["report", str(saved), "--format", kind, "-o", str(output)]) == 0
        assert output.read_bytes().startswith(opening)


@pytest.mark.parametrize("option", ["trace --limit", "train --memory-budget"])
def test_a_size_that_is_none_is_refused(option, capsys):
    with pytest.raises(SystemExit):
        main([*option.split(), "32 parsecs"])
    assert "'32 parsecs' is no size such as 200MB" in capsys.readouterr().err


def test_a_limit_in_python_takes_a_size_too():
    with ndl.memory.limit("1.5 GiB"):
        assert ndl.memory.stats().limit_bytes == 1536 * MIB


@pytest.mark.default_allocator
def test_the_pytest_markers(tmp_path):
    source = """
        import sys
        import pytest

        kept = []

        def ones(n_bytes):
            import pyneedle
            return pyneedle.ones(n_bytes // 4)

        def test_unmarked():
            assert "pyneedle" not in sys.modules

        @pytest.fixture
        def large():
            return ones(2**23)

        @pytest.mark.no_device_leaks
        @pytest.mark.device_peak_limit("1 MiB")
        def test_within(large):
            x = ones(2**20)

        @pytest.mark.device_peak_limit(2**20 - 1)
        def test_over():
            ones(2**20)

        @pytest.mark.no_device_leaks
        def test_leaks():
            kept.append(ones(1024))

        @pytest.mark.no_device_leaks
        def test_own_error():
            x = ones(4)
            raise KeyError("its own")

        @pytest.mark.device_peak_limit("a lot")
        def test_bad_limit():
            pass
    """
    write(tmp_path / "test_marked.py", source)
    options = ["-p", "pytest_pyneedle", "--strict-markers", "-v"]
    text = run_command("-m", "pytest", *options, cwd=tmp_path).stdout
    assert re.findall(r"::test_(\w+) PASSED", text) == ["unmarked", "within"], text
    assert "4 failed" in text
    assert "peak of 1.00 MiB is over its limit" in text
    assert "held by `test_marked.kept[*]`" in text
    assert "test_own_error - KeyError" in text
    assert "not 'a lot'" in text


def test_the_leak_marker_forgives_only_the_cycle_that_pytest_raises_makes(tmp_path):
    source = """
        import gc
        import pytest
        import pyneedle as ndl

        gc.disable()
        pytestmark = pytest.mark.no_device_leaks
        kept = []

        def fail():
            x = ndl.ones(2, 3)
            x @ x

        def caught():
            with pytest.raises(ValueError) as info:
                fail()
            return info

        def test_raises():
            x = ndl.ones(4)
            with pytest.raises(ValueError) as info:
                fail()
            error = info.value

        def test_helper():
            x, infos = ndl.ones(4), [caught(), pytest.raises(ValueError, fail)]

        @pytest.fixture
        def suspended():
            with pytest.raises(KeyError) as info:
                {}[0]
            yield (finished := [])
            finished.append(info.type)
            kept.append(finished)

        def test_fixture(suspended):
            pass

        def test_fixture_finished():
            assert kept == [[KeyError]]

        def test_own_cycle():
            info, ring = caught(), [ndl.ones(4)]
            ring.append(ring)

        def test_own_exception():
            try:
                fail()
            except ValueError as error:
                saved = error

        def test_kept_info():
            kept.append(caught())
    """
    write(tmp_path / "test_marked.py", source)
    text = run_command("-m", "pytest", "-p", "pytest_pyneedle", "-v", cwd=tmp_path).stdout
    passed = ["raises", "helper", "fixture", "fixture_finished"]
    assert re.findall(r"::test_(\w+) PASSED", text) == passed, text
    assert "3 failed, 4 passed" in text
    assert "a reference cycle: list -> list" in text
    assert "held by `test_marked.kept[*]" in text


def test_the_leak_example(tmp_path):
    result = run_command(ROOT / "examples/find_a_leak.py", tmp_path / "report.html")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Memory grows") == 1
    assert "held by a kept graph: `losses[*]`" in result.stdout
    assert re.search(r"kept at examples/find_a_leak.py:\d+: losses.append\(loss\)", result.stdout)
    assert "leak nothing" in result.stdout
    assert "losses[*]" in (tmp_path / "report.html").read_text()


def test_the_out_of_memory_example():
    result = run_command(ROOT / "examples/explain_an_oom.py")
    assert result.returncode == 0, result.stderr
    assert "Batch 4096 failed (memory_limit)" in result.stdout
    assert re.search(r"16.00 MiB  1 x float32 \(4096, 1024\) .*activation", result.stdout)
    assert re.search(r"Batch \d+ fits in 32.00 MiB", result.stdout)
