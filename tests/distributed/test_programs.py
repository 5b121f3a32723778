"""`pyneedle train`, the example and the benchmark under mpiexec."""

import json
import re

import numpy as np
import pytest
import safetensors.numpy
from distributed_support import run_ranks, run_script_on_ranks
from support import assert_close, run_command

import pyneedle as ndl
from pyneedle.cli.models import MODELS

pytestmark = pytest.mark.workstation


def content_of(path):
    return {name: array.tobytes() for name, array in safetensors.numpy.load_file(path).items()}


def test_train_reports_once_and_resumes_bit_for_bit(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (25, 6, 5), dtype=np.uint8)
    labels, data = np.arange(25) % 3, tmp_path / "set.npz"
    np.savez(data, x_train=pixels, y_train=labels, x_test=pixels, y_test=labels)
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    options = ["train", "--model", "mlp", "--data", str(data), "--epochs", "3", "--batch-size", "8"]
    keeping_the_first_checkpoint = f"""
        import shutil, sys
        from pyneedle import cli, serialization

        def save(path, write=serialization.save_checkpoint, **parts):
            write(path, **parts)
            if parts["epoch"] == 1:
                shutil.copy(path, {str(cut)!r})

        serialization.save_checkpoint = save
        sys.exit(cli.main([*{options!r}, "--save", {str(whole)!r}, "--json"]))
    """
    job = run_script_on_ranks(2, keeping_the_first_checkpoint)
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("Training") == job.stdout.count("Test accuracy") == 1
    assert job.stderr.count("epoch 2: loss") == 1
    result = json.loads(job.stdout.splitlines()[-1])
    assert (result["ranks"], result["leaked_bytes"]) == (2, 0)

    model = MODELS["mlp"](6, 5, 3, ndl.default_device()).eval()
    ndl.load_checkpoint(whole, model=model)
    guesses = model(ndl.Tensor(pixels / 255, dtype="float32")).argmax(1).numpy()
    assert result["test_accuracy"] == (guesses == labels).mean()

    assert content_of(cut) != content_of(whole)
    resumed = run_ranks(2, "-m", "pyneedle", "train", "--resume", cut, "--save", cut)
    assert resumed.returncode == 0, resumed.stderr
    assert resumed.stdout.count("after epoch 1 of 3") == 1
    assert content_of(cut) == content_of(whole)


def test_train_ends_with_the_error_of_one_rank(tmp_path):
    job = run_ranks(2, "-m", "pyneedle", "train", "--save", tmp_path / "absent" / "run")
    assert job.returncode == 1
    assert job.stderr.count("there is no folder") == 1 and "Traceback" not in job.stderr


def test_the_example_learns_the_same_with_and_without_mpiexec(tmp_path):
    example = "examples/data_parallel.py"
    losses = []
    for job in run_command(example, tmp_path / "1"), run_ranks(2, example, tmp_path / "2"):
        assert job.returncode == 0, job.stderr
        losses.append([float(loss) for loss in re.findall(r"loss (\S+)", job.stdout)])
    assert len(losses[0]) == 3 and losses[0][-1] < 0.6
    assert losses[1] == pytest.approx(losses[0], abs=2e-3)
    one, two = (ndl.load(tmp_path / name)["model"] for name in "12")
    assert_close(two["3.weight"], one["3.weight"].numpy(), 1e-2)


def test_the_benchmark_runs():
    job = run_ranks(2, "-m", "benchmarks.distributed", "mlp", "--seconds", "0")
    assert job.returncode == 0, job.stderr
    assert re.search(r"^\| mlp \|.*% \|$", job.stdout, re.MULTILINE)


def test_each_rank_writes_its_own_trace(tmp_path):
    script = tmp_path / "job.py"
    script.write_text("import pyneedle as ndl; x = ndl.empty(64 + ndl.distributed.rank())")
    job = run_ranks(2, "-m", "pyneedle", "trace", "-o", tmp_path / "job.json", script)
    assert job.returncode == 0, job.stderr
    traces = [ndl.memory.load_trace(tmp_path / name) for name in ("job.json", "job.rank1.json")]
    assert [trace.leaks()[0].shape for trace in traces] == [(64,), (65,)]


def test_a_traced_rank_that_fails_writes_its_trace_and_ends_the_job(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        "import os, time; time.sleep(1000) if os.environ['PMI_RANK'] == '1' else 1 / 0"
    )
    job = run_ranks(2, "-m", "pyneedle", "trace", "-o", tmp_path / "job.json", script)
    assert job.returncode != 0 and "ZeroDivisionError" in job.stderr
    assert ndl.memory.load_trace(tmp_path / "job.json").events == 0


def test_ranks_with_groups_and_a_collate_fn_resume_and_agree_with_the_formula(tmp_path):
    source = f"""
        import pyneedle as ndl
        from pyneedle import distributed, nn, optim

        def start():
            layer = nn.Linear(1, 1)
            layer.load_state_dict({{"weight": [[0.0]], "bias": [[0.0]]}}, "needle")
            groups = [{{"params": layer.weight}}, {{"params": layer.bias, "lr": 4}}]
            optimizer = optim.SGD(groups, lr=1)
            model, schedule = distributed.DataParallel(layer), optim.ExponentialLR(optimizer, 0.5)
            return {{"model": model, "optimizer": optimizer, "schedule": schedule}}

        def epoch(model, optimizer, schedule):
            step = ndl.capture(lambda x: model(x).mean().backward() or optimizer.step(), None, True)
            for x in distributed.ShardedLoader([[1.0], [3.0]] * 2, 2, collate_fn=ndl.Tensor):
                step(x)
                schedule.step()

        epoch(**(first := start()))
        distributed.save_checkpoint({str(tmp_path / "run")!r}, **first)
        del first
        distributed.load_checkpoint({str(tmp_path / "run")!r}, **(second := start()))
        epoch(**second)
        # The rates sum to 1.875 times the first, and the mean input is 2.
        assert [each.item() for each in second["model"].parameters()] == [-3.75, -7.5]
    """
    job = run_script_on_ranks(2, source)
    assert job.returncode == 0, job.stderr
