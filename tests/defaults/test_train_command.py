"""`pyneedle train` takes data as people save it, and never ends well on nonsense."""

import gzip
import json
import shutil

import numpy as np
import pytest
from distributed_support import run_ranks

from pyneedle import cli, data, load, save

SAMPLE = data.FASHION_MNIST_SAMPLE
TRAIN, TEST = (data.IDXDataset.from_folder(SAMPLE, train) for train in (True, False))
CLEAN = {
    "x_train": TRAIN.images[:641],
    "y_train": TRAIN.labels[:641],
    "x_test": TEST.images[:200],
    "y_test": TEST.labels[:200],
}


@pytest.fixture
def train(tmp_path, capsys):
    def run(arrays, *options):
        if isinstance(arrays, dict):
            np.savez(tmp_path / "set.npz", **arrays)
        source = tmp_path / "set.npz" if isinstance(arrays, dict) else arrays
        quick = "--model", "mlp", "--epochs", "2", "--batch-size", "32", "--json"
        status = cli.main(["train", "--data", str(source), *quick, *map(str, options)])
        output, errors = capsys.readouterr()
        return json.loads(output.splitlines()[-1])["test_accuracy"] if status == 0 else errors

    return run


def changed(**functions):
    """CLEAN, with a function applied to the arrays whose names start with its keyword."""
    return {
        name: next((f for start, f in functions.items() if name.startswith(start)), np.copy)(array)
        for name, array in CLEAN.items()
    }


def renamed(*names):
    return dict(zip(names, CLEAN.values(), strict=True))


def test_other_names_and_shapes_give_the_same_result(train):
    expected = train(CLEAN)
    assert expected > 0.6
    validation = {"val_images": CLEAN["x_test"][:5], "val_labels": CLEAN["y_test"][:5]}
    for arrays in (
        renamed("X_train", "Y_train", "X_test", "y_test"),
        renamed("train_images", "train_labels", "test_images", "test_labels") | validation,
        renamed("trainX", "trainY", "valX", "valY"),
        changed(y=lambda labels: np.eye(10)[labels]),
        changed(x=lambda images: images.reshape(len(images), 784)),
        changed(x_test=lambda images: images.astype("float64")),
    ):
        assert train(arrays) == expected


def test_training_floats_beside_test_bytes(train):
    floats = train(changed(x=np.float32))
    assert train(changed(x_train=np.float32)) == floats > 0.6


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        (changed(y_test=lambda labels: labels + 1), (), "test labels from 1 to 10"),
        (changed(y_train=lambda labels: labels + 1), (), "training labels run from 1 to 10"),
        (changed(y_train=np.zeros_like), (), "every training image has the label 0"),
        (changed(x_train=lambda x: (x - x.mean()) / x.std()), (), "scale both sets alike"),
        (changed(y=lambda labels: np.ones((len(labels), 3))), (), "row 0 is not one-hot"),
        (CLEAN | {"test_data": 0, "test_x": 0} | {"x_test": None}, (), "could each be x_test"),
        (changed(y_train=np.flip), (), "no better than guessing"),
        (CLEAN, ("--batch-size", 1), "--batch-size 1 is too small"),
    ],
)
def test_what_would_train_to_nonsense_is_named(train, arrays, options, message):
    assert message in train({k: v for k, v in arrays.items() if v is not None}, *options)


def test_ranks_with_one_image_each_are_refused():
    result = run_ranks(2, "-m", "pyneedle", "train", "--batch-size", 2)
    assert result.returncode != 0 and "for each of the 2 ranks" in result.stderr


@pytest.mark.parametrize(
    ("pixel", "message"), [(np.nan, "training image 7 has a pixel that is NaN"), (3e38, "")]
)
def test_a_bad_pixel_leaves_the_checkpoint_as_it_was(train, tmp_path, pixel, message):
    arrays, path = changed(x=lambda images: images / 255), tmp_path / "run"
    train(arrays, "--save", path)
    good = path.read_bytes()
    arrays["x_train"][7, 3, 3] = arrays["x_test"][7, 3, 3] = pixel
    errors = train(arrays, "--save", path, "--resume", "--epochs", 3)
    assert message in errors and path.read_bytes() == good


def test_a_run_that_diverges_stops_and_keeps_the_file(train, tmp_path):
    save({"note": "earlier"}, path := tmp_path / "run")
    errors = train(CLEAN, "--save", path, "--lr", 1e30)
    assert "NaN or infinite in epoch 1" in errors and load(path) == {"note": "earlier"}


def test_an_idx_folder_may_hold_what_downloads_leave_behind(tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "set")
    images = folder / "train-images-idx3-ubyte.gz"
    (folder / f"._{images.name}").write_bytes(b"\0\5\26\7\0\2\0\0Mac OS X")
    (folder / f"{images.name}.md5").write_text("8d4fb7e6c68d591d4c3dfef9ec88bf0d")
    (folder / f"{images.name}:Zone.Identifier").write_text("[ZoneTransfer]\r\nZoneId=3\r\n")
    for name in ("train-images-idx3-ubyte", "train-images.idx3-ubyte"):
        (folder / name).write_bytes(gzip.decompress(images.read_bytes()))
    np.testing.assert_array_equal(data.IDXDataset.from_folder(folder, True).images, TRAIN.images)
    shutil.copy(folder / "t10k-images-idx3-ubyte.gz", images)
    with pytest.raises(ValueError, match="several files that could be the images"):
        data.IDXDataset.from_folder(folder, True)


def test_a_cifar_file_that_was_cut_between_two_images_is_refused(tmp_path):
    for name, images in (("data_batch_1.bin", 10_000), ("test_batch.bin", 9)):
        (tmp_path / name).write_bytes(bytes(3073 * images))
    with pytest.raises(ValueError, match="it has 9 of 10000 images"):
        data.CIFAR10Dataset(tmp_path, train=False)


def test_bfloat16_learns_as_well_and_resumes_in_its_precision(train, tmp_path):
    path, plain = tmp_path / "run", tmp_path / "plain"
    accuracy = train(CLEAN, "--precision", "bfloat16", "--save", path)
    assert accuracy == pytest.approx(train(CLEAN, "--save", plain), abs=0.05)
    lowered, full = (load(each)["model"] for each in (path, plain))
    assert not any(np.array_equal(lowered[name], full[name]) for name in full)
    refusal = train(CLEAN, "--resume", path, "--precision", "float32")
    assert "was trained with --precision bfloat16, not float32" in refusal
    assert train(CLEAN, "--resume", path, "--save", path, "--epochs", 3) > 0.6
    assert load(path)["options"]["precision"] == "bfloat16"

    earlier = load(plain)
    del earlier["options"]["precision"]
    save(earlier, plain)
    assert train(CLEAN, "--resume", plain, "--precision", "float32") > 0.6
