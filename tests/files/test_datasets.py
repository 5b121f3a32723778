import codecs
import gzip
import io
import pickle
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given, strategies as st

from pyneedle import data

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 3072), dtype=np.uint8)
PIXELS[0, 0] = 0x8B
LABELS = [3, 9]


def idx(array, code=0x08, shape=None):
    shape = shape or array.shape
    return struct.pack(f">HBB{len(shape)}I", 0, code, len(shape), *shape) + array.tobytes()


def npz(save=np.savez, **arrays):
    save(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


def cifar_binary(labels=LABELS):
    return np.column_stack([np.uint8(labels), PIXELS]).tobytes()


def cifar_pickle(protocol=4, **changes):
    return pickle.dumps({"data": PIXELS, "labels": LABELS, **changes}, protocol)


def cifar_python2_pickle():
    """What cPickle wrote: text and pixels alike are byte strings."""

    def string(text):
        return b"T" + struct.pack("<I", len(text)) + text

    return (
        b"\x80\x02}q\x01(U\x04datacnumpy.core.multiarray\n_reconstruct\nq\x02cnumpy\nndarray\n"
        b"K\x00\x85U\x01b\x87R(K\x01K\x02M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89"
        + string(PIXELS.tobytes())
        + b"tbU\x06labels](K\x03K\x09eu."
    )


def npz_that_claims(shape):
    header, stream = io.BytesIO(), io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("x.npy", header.getvalue() + bytes(8))
    return stream.getvalue()


@pytest.fixture
def write(tmp_path):
    def write(content, name="sample"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        return path

    return write


CUBE = np.arange(8, dtype=np.uint8).reshape(2, 2, 2)


@pytest.mark.parametrize("name", ["plain", "named.gz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_is_plain_or_gzipped_whatever_its_name(write, pack, name):
    np.testing.assert_array_equal(data.read_idx(write(pack(idx(CUBE)), name)), CUBE, strict=True)


@pytest.mark.parametrize(
    ("code", "dtype"), [(9, "i1"), (11, "i2"), (12, "i4"), (13, "f4"), (14, "f8")]
)
def test_idx_is_big_endian(write, code, dtype):
    values = data.read_idx(write(idx(np.array([5, -2], ">" + dtype), code)))
    np.testing.assert_array_equal(values, np.array([5, -2], dtype), strict=True)


def test_idx_dataset_items_and_mismatched_files(write):
    images = write(idx(CUBE), "train-images.idx3-ubyte")
    labels = write(idx(np.uint8([7, 1])), "train-labels.idx1-ubyte")
    image, label = data.IDXDataset.from_folder(images.parent, train=True)[1]
    np.testing.assert_array_equal(image, CUBE[1:] / np.float32(255), strict=True)
    assert label == 1
    flat = data.MNISTDataset(images, labels, [data.RandomFlipHorizontal(1)])
    assert [flat[i][0].shape for i in (0, slice(1), [1, 0], slice(0))] == [
        (4,),
        (1, 4),
        (2, 4),
        (0, 4),
    ]
    np.testing.assert_allclose(flat[:][0] * 255, [[1, 0, 3, 2], [5, 4, 7, 6]], rtol=1e-6)
    with pytest.raises(ValueError, match=r"has \(2, 2, 2\) and .*three has \(3,\)"):
        data.MNISTDataset(images, write(idx(np.uint8([1, 2, 3])), "three"))
    with pytest.raises(FileNotFoundError, match="t10k-images-idx3-ubyte"):
        data.IDXDataset.from_folder(images.parent, train=False)


CIFAR_FILES = {
    "binary": cifar_binary(),
    "gzipped": gzip.compress(cifar_binary()),
    "python 2": cifar_python2_pickle(),
    **{f"protocol {protocol}": cifar_pickle(protocol) for protocol in range(6)},
    "array labels": cifar_pickle(labels=np.array(LABELS, ">i4"), data=np.asfortranarray(PIXELS)),
    "scalar labels": cifar_pickle(labels=list(np.array(LABELS))),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", CIFAR_FILES)
def test_cifar_versions(write, kind):
    images, labels = data.read_cifar10_batch(write(CIFAR_FILES[kind]))
    np.testing.assert_array_equal(images, PIXELS.reshape(2, 3, 32, 32), strict=True)
    np.testing.assert_array_equal(labels, LABELS, strict=True)


def test_a_pickle_never_runs_code(write, tmp_path):
    target = tmp_path / "made"
    with pytest.raises(ValueError, match=r"asks to run os\.mkdir"):
        data.read_cifar10_batch(write(b"\x80\x02cos\nmkdir\n(V%s\ntR." % bytes(target)))
    assert not target.exists()


def test_cifar_dataset(write, tmp_path):
    for number in range(1, 6):
        write(cifar_binary([number, 0]), f"cifar-10-batches-bin/data_batch_{number}.bin")
    expected = PIXELS.reshape(2, 3, 32, 32) / np.float32(255)
    dataset = data.CIFAR10Dataset(tmp_path, train=True)
    assert dataset.y.tolist() == [1, 0, 2, 0, 3, 0, 4, 0, 5, 0]
    np.testing.assert_array_equal(dataset[3][0], expected[1], strict=True)
    dataset.X, dataset.y = dataset.X[:2], dataset.y[:2]
    assert len(dataset) == 2
    np.testing.assert_array_equal(dataset[:][0], expected, strict=True)

    with pytest.raises(FileNotFoundError, match=r"test_batch or test_batch\.bin"):
        data.CIFAR10Dataset(tmp_path, train=False)
    write(cifar_pickle(), "test_batch")
    flipped = data.CIFAR10Dataset(tmp_path, False, transforms=[data.RandomFlipHorizontal(1)])
    np.testing.assert_array_equal(flipped[0][0], expected[0, :, :, ::-1])
    np.testing.assert_array_equal(
        next(iter(data.DataLoader(flipped, 2)))[0].numpy(), expected[..., ::-1]
    )


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_corpus_takes_any_line_ending_and_byte_order_mark(write, tmp_path, ending, encoding):
    write(f"\ufeff the café {ending}{ending}the\tend".encode(encoding), "train.txt")
    write(f"end\x0cnew{ending}".encode(), "test.txt")
    corpus = data.Corpus(tmp_path)
    assert corpus.dictionary.idx2word == ["the", "café", "<eos>", "end", "new"]
    assert (corpus.train, corpus.test) == ([0, 1, 2, 2, 0, 3, 2], [3, 4, 2])
    short = data.Corpus(tmp_path, max_lines=1)
    assert (short.train, len(short.dictionary)) == ([0, 1, 2], 5)
    write("\ufeff".encode(encoding), "train.txt")
    with pytest.raises(ValueError, match=r"train\.txt is empty"):
        data.Corpus(tmp_path)


def test_text_in_another_encoding(write):
    assert data.read_text(write(b"caf\xe9\r\n"), "cp1252") == "café\n"
    assert data.read_text(write(codecs.BOM_UTF8 + "é".encode()), "cp1252") == "é"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(write, save):
    x, y = np.arange(6, dtype=">f4").reshape(2, 3).T, np.arange(3)
    path = write(npz(save, x=x, y=y, count=np.array(3)))
    arrays = data.read_npz(path)
    assert list(arrays) == ["x", "y", "count"]
    np.testing.assert_array_equal(arrays["x"], x.astype("float32"), strict=True)
    label, row = data.NPZDataset(path, "y", "x")[2]
    assert (label, row.tolist()) == (2, [2, 5])
    with pytest.raises(ValueError, match="it has no z; its arrays are x, y, count"):
        data.NPZDataset(path, "z")
    with pytest.raises(ValueError, match=r"sample.*arrays of one length"):
        data.NPZDataset(path)


BAD_FILES = [
    (data.read_idx, b"", "cut short"),
    (data.read_idx, idx(CUBE)[:-1], "needs 8 bytes, but has 7"),
    (data.read_idx, idx(CUBE) + b"\0", "more data"),
    (data.read_idx, idx(CUBE, shape=(2**32 - 1, 2, 2)), "needs 17179869180 bytes, but has 8"),
    (data.read_idx, gzip.compress(idx(CUBE))[:-9], "cut short"),
    (data.read_idx, b"<!DOCTYPE html>", "no IDX header"),
    (data.read_cifar10_batch, b"", "empty"),
    (data.read_cifar10_batch, b"<!DOCTYPE html>", "neither a label nor a pickle"),
    (data.read_cifar10_batch, cifar_binary()[:-1], "cut short"),
    (data.read_cifar10_batch, cifar_binary([1, 10]), "image 1 has the label 10"),
    (data.read_cifar10_batch, cifar_pickle()[:3000], "cut short"),
    (data.read_cifar10_batch, cifar_pickle(labels=[1]), "2 images, but labels of shape"),
    (data.read_cifar10_batch, cifar_pickle(labels=[[1], [2]]), "list of whole numbers"),
    (data.read_cifar10_batch, cifar_pickle(data=PIXELS[:, 1:]), r"shape \(N, 3072\)"),
    (data.read_cifar10_batch, cifar_pickle(data=PIXELS.astype(object)), "not of numbers"),
    (data.read_cifar10_batch, pickle.dumps({"fine_labels": []}), "but has fine_labels"),
    (data.read_cifar10_batch, pickle.dumps([1]), "holds a list"),
    (data.read_cifar10_batch, b"\x80\x04B\xff\xff\xff\x7fab.", "cut short"),
    (data.read_cifar10_batch, b"\x80\x04Nr\xff\xff\xff\x0f.", "memo index"),
    (data.read_text, b"one\r\ntwo\rcaf\xe9!", "line 3 has the bytes e9"),
    (data.read_text, "text".encode("utf-16-le"), "without a byte-order mark"),
    (data.read_npz, npz(x=CUBE)[:-30], "cut short"),
    (data.read_npz, npz(), "no arrays"),
    (data.read_npz, npz(x=np.array([{}])), "'x': it holds pickled Python objects"),
    (data.read_npz, npz_that_claims((2**31, 4)), "'x': it is cut short"),
]


@pytest.mark.parametrize(("read", "content", "cause"), BAD_FILES, ids=[row[2] for row in BAD_FILES])
def test_a_bad_file_is_named_with_its_cause_before_any_large_allocation(
    write, read, content, cause
):
    path = write(content)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=cause) as caught:
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
    assert str(path) in str(caught.value)


@pytest.mark.parametrize(
    ("read", "content"),
    [
        (data.read_idx, gzip.compress(idx(CUBE))),
        (data.read_cifar10_batch, cifar_python2_pickle()),
        (data.read_cifar10_batch, cifar_pickle()),
        (data.read_npz, npz(x=CUBE)),
        (data.read_npz, npz(np.savez_compressed, x=CUBE)),
    ],
    ids=["idx", "python 2", "pickle", "npz", "compressed npz"],
)
@given(position=st.integers(-120, 180), byte=st.integers(0, 255))
def test_a_damaged_byte_gives_only_a_value_error(write, read, content, position, byte):
    damaged = bytearray(content)
    damaged[position % len(content)] = byte
    path = write(damaged)
    try:
        read(path)
    except ValueError as error:
        assert str(path) in str(error)
