import json
import signal

import numpy as np
import pytest
import safetensors.numpy
from support import output_of, randn, run_command, run_script

import pyneedle as ndl
from pyneedle import cli, data, nn, optim


def make_run(width=8):
    model = nn.Sequential(
        nn.Linear(3, width), nn.BatchNorm1d(width), nn.Dropout(0.5), nn.Linear(width, 2)
    )
    optimizer = optim.AdamW(model.parameters(), lr=0.1)
    dataset = data.NDArrayDataset(randn(10, 3), np.arange(10) % 2)
    return {
        "model": model,
        "optimizer": optimizer,
        "schedule": optim.CosineAnnealingLR(optimizer, 9),
        "loader": data.DataLoader(dataset, 4, shuffle=True),
    }


def train(run, steps):
    while run["schedule"].steps < steps:
        for x, y in run["loader"]:
            nn.SoftmaxLoss()(run["model"](x), y).backward()
            run["optimizer"].step()
            run["schedule"].step()
            if run["schedule"].steps == steps:
                break
    return {name: tensor.numpy().tobytes() for name, tensor in run["model"].state_dict().items()}


@pytest.mark.parametrize("course", [False, True])
@pytest.mark.parametrize("stop", [0, 3, 4])
def test_a_run_goes_on_bit_for_bit_also_from_within_an_epoch(tmp_path, stop, course):
    ndl.set_course_mode(course)
    expected = train(make_run(), 9)
    ndl.manual_seed(0)
    train(run := make_run(), stop)
    ndl.save_checkpoint(tmp_path / "run", **run, best=0.5)
    ndl.manual_seed(1)
    run = make_run()
    assert ndl.load_checkpoint(tmp_path / "run", **run) == {"best": 0.5}
    assert train(run, 9) == expected


def test_numpys_cached_normal_draw_is_restored(tmp_path):
    np.random.randn()
    ndl.save_checkpoint(tmp_path / "run")
    expected = np.random.randn(3).tolist()
    ndl.load_checkpoint(tmp_path / "run", restore_random=False)
    assert np.random.randn(3).tolist() != expected
    ndl.load_checkpoint(tmp_path / "run")
    assert np.random.randn(3).tolist() == expected


def test_a_part_that_does_not_fit_leaves_every_part_unchanged(tmp_path):
    train(saved := make_run(), 2)
    ndl.save_checkpoint(path := tmp_path / "run", **saved)
    ndl.manual_seed(5)
    expected = train(make_run(), 3)
    ndl.manual_seed(5)
    run = make_run()
    with pytest.raises(ValueError, match=r"cannot restore loader from .*run: .*\[10, 5\]"):
        ndl.load_checkpoint(path, **{**run, "loader": data.DataLoader(run["loader"].dataset, 5)})
    with pytest.raises(ValueError, match="no state of 'net'; it holds model, optimizer"):
        ndl.load_checkpoint(path, net=run["model"])
    assert train(run, 3) == expected


@pytest.fixture
def images(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (24, 6, 5, 3), dtype=np.uint8)
    labels = np.arange(24)[:, None] % 3
    np.savez(tmp_path / "set.npz", x_train=pixels, y_train=labels, x_test=pixels, y_test=labels)
    return tmp_path / "set.npz"


def command(*arguments):
    return cli.main(["train", *map(str, arguments)])


def content_of(path):
    return {name: array.tobytes() for name, array in safetensors.numpy.load_file(path).items()}


def test_a_run_that_is_killed_while_saving_resumes_bit_for_bit(tmp_path, images):
    options = ["--model", "mlp", "--data", str(images), "--epochs", "4", "--batch-size", "8"]
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    assert command(*options, "--save", whole) == 0
    killed = run_script(f"""
        import os, signal, safetensors.numpy
        from pyneedle import cli

        write, calls = safetensors.numpy.save_file, []

        def die_in_the_third_write(arrays, path, metadata):
            write(arrays, path, metadata)
            calls.append(path)
            if len(calls) == 3:
                os.truncate(path, 100)
                os.kill(os.getpid(), signal.SIGKILL)

        safetensors.numpy.save_file = die_in_the_third_write
        cli.main(["train", *{options!r}, "--save", {str(cut)!r}, "--resume"])
    """)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert ndl.load(cut)["epoch"] == 2
    assert content_of(cut) != content_of(whole)

    resumed = run_command("-m", "pyneedle", "train", "--resume", cut, "--save", cut, "--json")
    assert resumed.returncode == 0, resumed.stderr
    assert "after epoch 2 of 4" in resumed.stdout
    assert content_of(cut) == content_of(whole)
    result = json.loads(resumed.stdout.splitlines()[-1])
    assert (result["model"], result["epochs"], result["leaked_bytes"]) == ("mlp", 4, 0)


def test_train_checks_what_it_resumes(tmp_path, images, capsys):
    path, weights = tmp_path / "run", tmp_path / "weights"
    assert command("--data", images, "--epochs", 2, "--save", path) == 0
    ndl.save(nn.Linear(1, 1).state_dict(), weights)
    saved = path.read_bytes()
    for arguments, cause in [
        (["--resume", path, "--model", "mlp"], "was trained with --model conv, not mlp"),
        (["--resume", path, "--epochs", 1, "--save", path], "has had 2 epochs"),
        (["--resume", path, "--data", data.FASHION_MNIST_SAMPLE], "cannot restore model"),
        (["--resume", weights], "no checkpoint of `pyneedle train --save`"),
        (["--resume", tmp_path / "absent"], "No such file"),
        (["--resume"], "needs a file, or --save"),
        (["--save", tmp_path / "absent" / "run"], "there is no folder"),
        (["--data", weights], "as .npz"),
    ]:
        assert command(*arguments) == 1
        assert cause in capsys.readouterr().err
    assert path.read_bytes() == saved

    assert command("--resume", path, "--save", weights) == 0
    assert content_of(weights) == content_of(path)
    assert command("--resume", path, "--save", path, "--epochs", 3) == 0
    assert ndl.load(path)["schedule"]["steps"] == 3


def test_train_takes_a_cifar_folder(tmp_path, capsys):
    records = np.random.default_rng(0).integers(0, 10, (2, 3073), dtype=np.uint8)
    for name in [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]:
        records.tofile(tmp_path / f"{name}.bin")
    assert command("--model", "mlp", "--data", tmp_path, "--epochs", 1) == 0
    assert "Training mlp on 10 images" in capsys.readouterr().out


def test_a_restored_generator_takes_no_device_until_it_draws(tmp_path):
    ndl.dropout(ndl.ones(64), 0.5)
    ndl.save_checkpoint(tmp_path / "first")
    script = f"""
        import pyneedle as ndl
        ndl.load_checkpoint({str(tmp_path / "first")!r})
        ndl.save_checkpoint({str(tmp_path / "second")!r})
        ndl.load_checkpoint({str(tmp_path / "second")!r})
        print(ndl.memory.stats().reserved_bytes, ndl.dropout(ndl.ones(64), 0.5).tolist())
    """
    assert output_of(script) == f"0 {ndl.dropout(ndl.ones(64), 0.5).tolist()}"
