"""The course's training loops: a two-layer network by hand, then CIFAR-10 and Penn Treebank."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from epochs import Loss, Scores, check_epochs, run_epoch
from numpy.typing import NDArray

import needle as ndl
from needle import Tensor, nn, optim
from pyneedle.backend import DeviceLike

_SOFTMAX_LOSS = nn.SoftmaxLoss()


def parse_mnist(
    image_filename: str | Path, label_filename: str | Path
) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    """One row of pixels in [0, 1] for each image, and the labels."""
    images, labels = ndl.data.MNISTDataset(image_filename, label_filename)[:]
    return images.reshape(len(labels), -1), labels.astype(np.uint8)


def softmax_loss(Z: Tensor, y_one_hot: Tensor) -> Tensor:
    """The mean cross-entropy of (batch, classes) logits."""
    return (ndl.logsumexp(Z, axes=1) - (Z * y_one_hot).sum(1)).sum() / Z.shape[0]


def _loss(logits: Tensor, labels: NDArray[Any]) -> Tensor:
    classes = Tensor(labels, logits.device, requires_grad=False)
    return softmax_loss(logits, ndl.init.one_hot(logits.shape[1], classes))


def nn_epoch(
    X: NDArray[Any], y: NDArray[Any], W1: Tensor, W2: Tensor, lr: float = 0.1, batch: int = 100
) -> tuple[Tensor, Tensor]:
    """One pass of SGD, in order, on relu(X @ W1) @ W2. Returns the new weights."""
    for start in range(0, len(X), batch):
        rows = slice(start, start + batch)
        inputs = Tensor(X[rows], W1.device, requires_grad=False)
        _loss(ndl.relu(inputs @ W1) @ W2, y[rows]).backward()
        W1, W2 = _descend(W1, lr), _descend(W2, lr)
    return W1, W2


def _descend(weight: Tensor, lr: float) -> Tensor:
    assert weight.grad is not None, "the weights must have requires_grad"
    return Tensor(weight.data - lr * weight.grad.data)


def loss_err(h: Tensor, y: NDArray[Any]) -> Scores:
    """The mean loss and the error rate of logits `h`."""
    return _loss(h, y).item(), float(np.mean(h.argmax(1).numpy() != y))


def epoch_general_cifar10(
    dataloader: ndl.data.DataLoader,
    model: nn.Module,
    loss_fn: Loss = _SOFTMAX_LOSS,
    opt: optim.Optimizer | None = None,
) -> Scores:
    """One pass, which trains if there is an optimiser. Returns the accuracy and the mean loss."""
    device = model.parameters()[0].device

    def predictions() -> Iterator[tuple[Tensor, Tensor]]:
        for images, labels in dataloader:
            yield model(images.to(device)), labels

    return run_epoch(model, predictions(), loss_fn, opt)


def train_cifar10(
    model: nn.Module,
    dataloader: ndl.data.DataLoader,
    n_epochs: int = 1,
    optimizer: Callable[..., optim.Optimizer] = optim.Adam,
    lr: float = 0.001,
    weight_decay: float = 0.001,
    loss_fn: Callable[[], Loss] = nn.SoftmaxLoss,
) -> Scores:
    """The accuracy and the mean loss of the last epoch."""
    opt = optimizer(model.parameters(), lr=lr, weight_decay=weight_decay)
    for _ in range(check_epochs(n_epochs)):
        scores = epoch_general_cifar10(dataloader, model, loss_fn(), opt)
    return scores


def evaluate_cifar10(
    model: nn.Module, dataloader: ndl.data.DataLoader, loss_fn: Callable[[], Loss] = nn.SoftmaxLoss
) -> Scores:
    return epoch_general_cifar10(dataloader, model, loss_fn())


def epoch_general_ptb(
    data: NDArray[Any],
    model: nn.Module,
    seq_len: int = 40,
    loss_fn: Loss = _SOFTMAX_LOSS,
    opt: optim.Optimizer | None = None,
    clip: float | None = None,
    device: DeviceLike = None,
    dtype: str = "float32",
) -> Scores:
    """One pass over `batchify`'s columns. The state carries over, but its gradient does not."""
    device = device or model.parameters()[0].device

    def predictions() -> Iterator[tuple[Tensor, Tensor]]:
        state = None
        for start in range(0, len(data) - 1, seq_len):
            tokens, following = ndl.data.get_batch(data, start, seq_len, device, dtype)
            logits, state = model(tokens, state)
            state = tuple(s.detach() for s in state) if isinstance(state, tuple) else state.detach()
            yield logits, following
            del logits

    return run_epoch(model, predictions(), loss_fn, opt, clip)


def train_ptb(
    model: nn.Module,
    data: NDArray[Any],
    seq_len: int = 40,
    n_epochs: int = 1,
    optimizer: Callable[..., optim.Optimizer] = optim.SGD,
    lr: float = 4.0,
    weight_decay: float = 0.0,
    loss_fn: Callable[[], Loss] = nn.SoftmaxLoss,
    clip: float | None = None,
    device: DeviceLike = None,
    dtype: str = "float32",
) -> Scores:
    """The accuracy and the mean loss of the last epoch."""
    opt = optimizer(model.parameters(), lr=lr, weight_decay=weight_decay)
    for _ in range(check_epochs(n_epochs)):
        scores = epoch_general_ptb(data, model, seq_len, loss_fn(), opt, clip, device, dtype)
    return scores


def evaluate_ptb(
    model: nn.Module,
    data: NDArray[Any],
    seq_len: int = 40,
    loss_fn: Callable[[], Loss] = nn.SoftmaxLoss,
    device: DeviceLike = None,
    dtype: str = "float32",
) -> Scores:
    return epoch_general_ptb(data, model, seq_len, loss_fn(), device=device, dtype=dtype)
