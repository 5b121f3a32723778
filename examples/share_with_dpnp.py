"""Trains on data that dpnp makes, and checks the result with dpnp's solver, without a copy."""

import dpnp

import pyneedle as ndl
from pyneedle import nn


def main() -> None:
    ndl.manual_seed(0)
    device = ndl.device()
    if device.backend == "cuda":  # dpnp has no kernels for it
        device = ndl.device("cpu")
    angles = dpnp.linspace(0, 6, 512, dtype="float32", device=device.sycl_device)
    features = dpnp.stack([dpnp.sin(angles), dpnp.cos(angles), angles / 6], axis=1)
    targets = dpnp.sin(angles + 1)[:, None]

    model = nn.Linear(3, 1, bias=False, device=device)
    optimizer = ndl.optim.Adam(model.parameters(), lr=0.05)
    with ndl.memory.trace() as trace:
        x, y = ndl.from_dlpack(features), ndl.from_dlpack(targets)
        for _ in range(300):
            ((model(x) - y) ** 2).mean().backward()
            optimizer.step()
        weight = dpnp.from_dlpack(model.weight)

    exact = dpnp.linalg.solve(features.T @ features, features.T @ targets)
    print(*trace.exchanges(), sep="\n")
    print(f"distance from the exact solution: {float(dpnp.abs(weight - exact).max()):.5f}")


if __name__ == "__main__":
    main()
