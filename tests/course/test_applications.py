"""The course's applications in examples/course, on small input."""

import importlib

import numpy as np
import pytest
import torch
from support import ROOT, assert_close, randn, run_command

import needle as ndl

pytestmark = pytest.mark.usefixtures("course_mode")

FOLDER = ROOT / "examples" / "course"
SAMPLE = ndl.data.FASHION_MNIST_SAMPLE


@pytest.fixture
def app(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module


def test_both_paths_give_the_same_objects(app):
    assert app("apps.models").ResNet9 is app("models").ResNet9
    assert app("apps.simple_ml").train_ptb is app("simple_ml").train_ptb
    assert app("apps.mlp_resnet").epoch is app("mlp_resnet").epoch


def test_the_two_layer_network_matches_torch(app):
    simple_ml = app("simple_ml")
    files = SAMPLE / "t10k-images-idx3-ubyte.gz", SAMPLE / "t10k-labels-idx1-ubyte.gz"
    X, y = simple_ml.parse_mnist(*files)
    assert (X.shape, X.dtype, X.max(), y.dtype) == ((1000, 784), "float32", 1, "uint8")
    X, y, start = X[:50], y[:50], (randn(784, 8) / 28, randn(8, 10))
    W1, W2 = simple_ml.nn_epoch(X, y, *map(ndl.Tensor, start), lr=0.1, batch=20)

    weights = [torch.tensor(w.astype(float), requires_grad=True) for w in start]
    opt, labels = torch.optim.SGD(weights, lr=0.1), torch.tensor(y).long()

    def logits(rows):
        return (torch.tensor(X[rows]).double() @ weights[0]).relu() @ weights[1]

    for rows in (slice(0, 20), slice(20, 40), slice(40, 50)):
        opt.zero_grad()
        torch.nn.functional.cross_entropy(logits(rows), labels[rows]).backward()
        opt.step()
    assert_close(W1, weights[0])
    assert_close(W2, weights[1])
    loss, error = simple_ml.loss_err(ndl.relu(ndl.Tensor(X) @ W1) @ W2, y)
    assert_close(loss, torch.nn.functional.cross_entropy(logits(...), labels), 1e-5)
    assert error == (logits(...).argmax(1) != labels).double().mean()


def test_an_epoch_weighs_a_short_last_batch_and_seeds_its_shuffle(app):
    logits, labels = randn(7, 3), np.array([0, 1, 2, 0, 1, 2, 0])
    loader = ndl.data.DataLoader(ndl.data.NDArrayDataset(logits, labels), 5, shuffle=True)
    error, loss = app("mlp_resnet").epoch(loader, ndl.nn.Identity())
    expected = torch.nn.functional.cross_entropy(torch.tensor(logits), torch.tensor(labels))
    assert (error, loss) == pytest.approx((np.mean(logits.argmax(1) != labels), expected.item()))
    assert_close(np.concatenate(loader.ordering), np.random.RandomState(4).permutation(7))


def test_the_mlp_script_learns():
    result = run_command(FOLDER / "mlp_resnet.py", "--epochs", 2)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split("test error ")[1].split(",")[0]) < 0.35


def test_resnet9_learns(app):
    simple_ml, model = app("simple_ml"), app("models").ResNet9()
    assert sum(parameter.size for parameter in model.parameters()) == 431946
    loader = ndl.data.DataLoader(ndl.data.NDArrayDataset(randn(8, 3, 32, 32), np.arange(8)), 8)
    accuracy, loss = simple_ml.train_cifar10(model, loader, n_epochs=10)
    assert accuracy == 1 and loss < 0.5
    assert simple_ml.evaluate_cifar10(model, loader) == simple_ml.evaluate_cifar10(model, loader)
    assert not model.training


@pytest.mark.parametrize("kind", ["rnn", "lstm", "transformer"])
def test_a_language_model_learns_a_sentence(app, kind, tmp_path):
    for name in ("train.txt", "test.txt"):
        (tmp_path / name).write_text("a cat sat on the mat\n" * 12)
    corpus, simple_ml = ndl.data.Corpus(tmp_path), app("simple_ml")
    batches = ndl.data.batchify(corpus.train, 4, None, "float32")
    model = app("models").LanguageModel(8, len(corpus.dictionary), 12, 1, kind, seq_len=6)
    options = {"n_epochs": 12, "optimizer": ndl.optim.Adam, "lr": 0.02, "clip": 1.0}
    simple_ml.train_ptb(model, batches, seq_len=6, **options)
    accuracy, loss = simple_ml.evaluate_ptb(model, batches, seq_len=6)
    assert accuracy == 1 and loss < 0.3


def test_an_unknown_sequence_model_is_refused(app):
    with pytest.raises(ValueError, match="not 'gru'"):
        app("models").LanguageModel(2, 2, 2, seq_model="gru")
