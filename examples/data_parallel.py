"""Train on several processes: `mpiexec -n 2 python examples/data_parallel.py [CHECKPOINT]`."""

import sys

import pyneedle as ndl
from pyneedle import distributed, nn
from pyneedle.data import FASHION_MNIST_SAMPLE, IDXDataset


def main() -> None:
    ndl.manual_seed(0)
    images = IDXDataset.from_folder(FASHION_MNIST_SAMPLE, train=True)
    loader = distributed.ShardedLoader(images, batch_size=128, shuffle=True)
    layers = nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10)
    model = distributed.DataParallel(nn.Sequential(*layers))
    optimizer = ndl.optim.Adam(model.parameters(), lr=0.002)

    @ndl.capture
    def step(x: ndl.Tensor, y: ndl.Tensor) -> ndl.Tensor:
        loss: ndl.Tensor = nn.SoftmaxLoss()(model(x), y)
        (loss * loader.weight).backward()  # the weight is 1 unless the batch splits unevenly
        optimizer.step()
        optimizer.reset_grad()
        return loss

    for epoch in range(1, 4):
        own = sum(step(x, y).item() * loader.own_items for x, y in loader)
        mean = sum(distributed.gather(own)) / len(images)
        if distributed.rank() == 0:
            print(f"epoch {epoch}: loss {mean:.4f}")
        if len(sys.argv) > 1:
            distributed.save_checkpoint(sys.argv[1], model=model, optimizer=optimizer, epoch=epoch)


if __name__ == "__main__":
    main()
