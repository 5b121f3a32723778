"""Train a small conv net on the Fashion-MNIST sample, and watch its memory stay flat."""

import pyneedle as ndl
from pyneedle import nn
from pyneedle.data import FASHION_MNIST_SAMPLE, DataLoader, IDXDataset


def main() -> None:
    ndl.manual_seed(0)
    train = DataLoader(IDXDataset.from_folder(FASHION_MNIST_SAMPLE, train=True), 50, shuffle=True)
    test = DataLoader(IDXDataset.from_folder(FASHION_MNIST_SAMPLE, train=False), 100)
    model = nn.Sequential(
        nn.Conv2d(1, 16, kernel_size=3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(16 * 14 * 14, 10),
    )
    optimizer, loss_fn = ndl.optim.Adam(model.parameters(), lr=0.001), nn.SoftmaxLoss()

    for epoch in range(1, 4):
        for images, labels in train:
            loss = loss_fn(model(images), labels)
            loss.backward()
            optimizer.step()
            optimizer.reset_grad()
        print(f"epoch {epoch}: loss {loss.item():.3f}, {ndl.memory.stats().live_bytes} bytes live")

    model.eval()
    with ndl.no_grad():
        right = sum((model(x).argmax(1).numpy() == y.numpy()).sum() for x, y in test)
    print(f"test accuracy {right / len(test.dataset):.1%}")


if __name__ == "__main__":
    main()
