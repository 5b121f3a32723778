import numpy as np
import pytest

import pyneedle as ndl
from pyneedle import data


def values(batches):
    return [batch[0].numpy().tolist() for batch in batches]


def test_loader_keeps_or_drops_the_short_batch_and_restarts():
    dataset = data.NDArrayDataset(np.arange(5), np.ones((5, 2), "float32"))
    loader = data.DataLoader(dataset, 2)
    x, y = next(loader)
    assert (x.dtype, y.dtype, y.shape, y.requires_grad) == ("int64", "float32", (2, 2), False)
    assert values(loader) == [[0, 1], [2, 3], [4]]
    assert len(loader) == 3
    assert values(data.DataLoader(dataset, 2, drop_last=True)) == [[0, 1], [2, 3]]
    assert values(data.DataLoader(data.NDArrayDataset([]), 2)) == []


def test_shuffling_draws_one_permutation_for_each_pass():
    reference = np.random.RandomState(0)
    loader = data.DataLoader(data.NDArrayDataset(np.arange(7)), 7, shuffle=True)
    for _ in range(2):
        assert values(loader) == [reference.permutation(7).tolist()]


def test_a_subclass_with_its_own_getitem_is_read_item_by_item():
    class Squares(data.NDArrayDataset):
        def __getitem__(self, index):
            return int(index) ** 2, np.float32([index, 0])

    assert values(data.DataLoader(Squares(np.arange(3)), 2)) == [[0, 1], [4]]


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"one length, but got shapes \[\(2,\), \(3,\)\]"):
        data.NDArrayDataset([1, 2], [1, 2, 3])
    with pytest.raises(ValueError, match="batch_size must be at least 1, but is 0"):
        data.DataLoader(data.NDArrayDataset([1]), 0)
    with pytest.raises(ValueError, match="into 0 columns"):
        data.batchify([1, 2], 0)


def test_transforms_draw_as_needle_does():
    image, reference = np.arange(1.0, 41).reshape(4, 5, 2), np.random.RandomState(0)
    for _ in range(20):
        flipped = np.flip(image, 1) if reference.rand() < 0.4 else image
        np.testing.assert_array_equal(data.RandomFlipHorizontal(0.4)(image), flipped)
        down, right = reference.randint(-5, 6, size=2)
        shifted = np.zeros_like(image)
        for i, j in np.ndindex(4, 5):
            if 0 <= i + down < 4 and 0 <= j + right < 5:
                shifted[i, j] = image[i + down, j + right]
        np.testing.assert_array_equal(data.RandomCrop(5)(image), shifted)


def test_batchify_and_get_batch():
    batches = data.batchify(list(range(9)), 2, ndl.default_device(), "float32")
    assert batches.tolist() == [[0, 4], [1, 5], [2, 6], [3, 7]]
    x, y = data.get_batch(batches, 0, 2)
    assert (x.numpy().tolist(), y.numpy().tolist()) == ([[0, 4], [1, 5]], [1, 5, 2, 6])
    assert x.dtype == y.dtype == "float32"
    x, y = data.get_batch(batches, 2, 5, dtype="int64")
    assert (x.numpy().tolist(), y.numpy().tolist(), y.dtype) == ([[2, 6]], [3, 7], "int64")
    with pytest.raises(IndexError, match="row 4 is out of range for 4 rows"):
        data.get_batch(batches, 4, 2)


def test_collate_fn_makes_each_batch_of_a_list_of_items():
    ragged = [list(range(length)) for length in range(5)]
    loader = data.DataLoader(ragged, 2, collate_fn=lambda items: {"items": items})
    assert next(loader) == {"items": ragged[:2]}
    resumed = data.DataLoader(ragged, 2, collate_fn=list)
    assert list(resumed) == [ragged[:2], ragged[2:4], ragged[4:]]
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert list(resumed) == [ragged[2:4], ragged[4:]]
    with pytest.raises(TypeError, match="collate_fn must be a function"):
        data.DataLoader(ragged, collate_fn="pad")


def test_dtype_applies_to_the_float_tensors_that_collate_fn_makes():
    def collate(items):
        return {"x": ndl.Tensor([float(x) for (x,) in items]), "rest": (ndl.Tensor([1]), "text")}

    dataset = data.NDArrayDataset(np.arange(2))
    (batch,) = data.DataLoader(dataset, 2, dtype="float64", collate_fn=collate)
    ids, text = batch["rest"]
    assert batch["x"].tolist() == [0, 1]
    assert (batch["x"].dtype, ids.dtype, text) == ("float64", "int64", "text")
