"""A residual MLP for MNIST. Run it with the folder that holds the four gzipped IDX files."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from epochs import Scores, check_epochs, reseed, run_epoch

from needle import Tensor, data, nn, optim

# The course's expected values assume this seed at import.
np.random.seed(0)

Norm = Callable[[int], nn.Module]


def ResidualBlock(
    dim: int, hidden_dim: int, norm: Norm = nn.BatchNorm1d, drop_prob: float = 0.1
) -> nn.Module:
    narrow = [nn.Linear(dim, hidden_dim), norm(hidden_dim), nn.ReLU(), nn.Dropout(drop_prob)]
    widen = [nn.Linear(hidden_dim, dim), norm(dim)]
    return nn.Sequential(nn.Residual(nn.Sequential(*narrow, *widen)), nn.ReLU())


def MLPResNet(
    dim: int,
    hidden_dim: int = 100,
    num_blocks: int = 3,
    num_classes: int = 10,
    norm: Norm = nn.BatchNorm1d,
    drop_prob: float = 0.1,
) -> nn.Module:
    stem = nn.Linear(dim, hidden_dim)
    body = [ResidualBlock(hidden_dim, hidden_dim // 2, norm, drop_prob) for _ in range(num_blocks)]
    return nn.Sequential(stem, nn.ReLU(), *body, nn.Linear(hidden_dim, num_classes))


def epoch(
    dataloader: data.DataLoader, model: nn.Module, opt: optim.Optimizer | None = None
) -> Scores:
    """One pass, which trains if there is an optimiser. Returns the error rate and the mean loss."""

    # A generator expression would start the loader, and so shuffle, before the pass has seeded.
    def predictions() -> Iterator[tuple[Tensor, Tensor]]:
        for images, labels in dataloader:
            yield model(images.reshape((labels.size, -1))), labels

    accuracy, loss = run_epoch(model, predictions(), nn.SoftmaxLoss(), opt)
    return 1 - accuracy, loss


def train_mnist(
    batch_size: int = 100,
    epochs: int = 10,
    optimizer: Callable[..., optim.Optimizer] = optim.Adam,
    lr: float = 0.001,
    weight_decay: float = 0.001,
    hidden_dim: int = 100,
    data_dir: str | Path = "data",
) -> tuple[float, float, float, float]:
    """The error rate and loss of the last training epoch, then those of the test set."""
    reseed()

    def loader(part: str) -> data.DataLoader:
        images = Path(data_dir, f"{part}-images-idx3-ubyte.gz")
        labels = Path(data_dir, f"{part}-labels-idx1-ubyte.gz")
        return data.DataLoader(data.MNISTDataset(images, labels), batch_size, part == "train")

    training, test = loader("train"), loader("t10k")
    model = MLPResNet(28 * 28, hidden_dim)
    opt = optimizer(model.parameters(), lr=lr, weight_decay=weight_decay)
    history = [epoch(training, model, opt) for _ in range(check_epochs(epochs))]
    return *history[-1], *epoch(test, model)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", default=data.FASHION_MNIST_SAMPLE)
    parser.add_argument("--epochs", type=int, default=10)
    arguments = parser.parse_args()
    results = train_mnist(epochs=arguments.epochs, data_dir=arguments.folder)
    print("train error {:.4f}, loss {:.4f}; test error {:.4f}, loss {:.4f}".format(*results))
