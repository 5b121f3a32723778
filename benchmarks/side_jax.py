"""mlp and resnet9 in JAX, each step under one `jit`. They take the weights in PyTorch's layout."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.cases import STEPS, Values, Way, Weights

Arrays = dict[str, Any]


def start(name: str) -> str:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the other sides share the GPU
    platform, _, index = name.partition(":")
    device = jax.devices(platform)[int(index or 0)]
    jax.config.update("jax_default_device", device)
    jax.config.update("jax_default_matmul_precision", "highest")
    return f"JAX {jax.__version__} on {device.device_kind}"


class _Forward:
    """One pass. It leaves the new running statistics in `statistics`."""

    def __init__(self, weights: Arrays, statistics: Arrays, key: Any) -> None:
        self.weights, self.statistics, self.key = weights, dict(statistics), key

    def linear(self, path: str, x: Any) -> Any:
        return x @ self.weights[f"{path}.weight"] + self.weights[f"{path}.bias"]

    def norm(self, path: str, x: Any) -> Any:
        axes = tuple(range(x.ndim - 1))
        mean, variance = x.mean(axes), x.var(axes)
        for name, new in ((f"{path}.running_mean", mean), (f"{path}.running_var", variance)):
            self.statistics[name] = 0.9 * self.statistics[name] + 0.1 * new
        scale = self.weights[f"{path}.weight"] * jax.lax.rsqrt(variance + 1e-5)
        return (x - mean) * scale + self.weights[f"{path}.bias"]

    def dropout(self, x: Any) -> Any:
        if self.key is None:
            return x
        self.key, key = jax.random.split(self.key)
        return jnp.where(jax.random.bernoulli(key, 0.9, x.shape), x / 0.9, 0)

    def unit(self, path: str, x: Any, stride: int) -> Any:
        weight = self.weights[f"{path}.0.weight"]
        padding, layouts = [(weight.shape[0] // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        x = jax.lax.conv_general_dilated(
            x, weight, (stride, stride), padding, dimension_numbers=layouts
        )
        return jax.nn.relu(self.norm(f"{path}.1", x))

    def mlp(self, x: Any) -> Any:
        x = jax.nn.relu(self.linear("0", x))
        for block in ("2.0.fn", "3.0.fn", "4.0.fn"):
            inner = self.dropout(jax.nn.relu(self.norm(f"{block}.1", self.linear(f"{block}.0", x))))
            x = jax.nn.relu(x + self.norm(f"{block}.5", self.linear(f"{block}.4", inner)))
        return self.linear("5", x)

    def resnet9(self, x: Any) -> Any:
        for first, stride in ((0, 4), (3, 2)):
            x = self.unit(f"{first + 1}", self.unit(f"{first}", x, stride), 2)
            x = x + self.unit(f"{first + 2}.fn.1", self.unit(f"{first + 2}.fn.0", x, 1), 1)
        return self.linear("9", jax.nn.relu(self.linear("7", x.reshape(len(x), -1))))


def _adam(weight: Any, grad: Any, m: Any, v: Any, steps: Any) -> tuple[Any, Any, Any]:
    m, v = 0.9 * m + 0.1 * grad, 0.999 * v + 0.001 * grad * grad
    change = m / (1 - 0.9**steps) / (jnp.sqrt(v / (1 - 0.999**steps)) + 1e-8)
    return weight - 0.001 * change, m, v


class Training:
    def __init__(self, name: str, _precision: str) -> None:
        self.model, self.drops = getattr(_Forward, name), True
        x, y = STEPS[name].stored()
        self.x = jnp.asarray(x.transpose(0, 2, 3, 1) if x.ndim == 4 else x)
        self.y = jnp.asarray(y.astype(np.int32))

    def restart(self, weights: Weights) -> None:
        arrays = {
            name: jnp.array(values.transpose(2, 3, 1, 0) if values.ndim == 4 else values.T)
            for name, values in weights.items()
        }
        trained = {name: arrays[name] for name in arrays if name.endswith(("weight", "bias"))}
        statistics = {name: arrays[name] for name in arrays if "running" in name}
        m, v = (jax.tree.map(jnp.zeros_like, trained) for _ in range(2))
        self.state = trained, statistics, m, v, jnp.zeros((), jnp.int32)

    def set_dropout(self, on: bool) -> None:
        self.drops = on

    def logits(self) -> Any:
        def forward(weights: Arrays, statistics: Arrays, x: Any) -> Any:
            return self.model(_Forward(weights, statistics, None), x)

        return jax.jit(forward)(*self.state[:2], self.x)

    def _update(self, state: Any, x: Any, y: Any, drops: bool) -> tuple[Any, Any]:
        weights, statistics, m, v, steps = state
        key = jax.random.fold_in(jax.random.key(0), steps) if drops else None

        def loss_of(weights: Arrays) -> tuple[Any, Arrays]:
            forward = _Forward(weights, statistics, key)
            scores = jax.nn.log_softmax(self.model(forward, x))
            return -jnp.take_along_axis(scores, y[:, None], 1).mean(), forward.statistics

        (loss, new_statistics), grads = jax.value_and_grad(loss_of, has_aux=True)(weights)
        new = {name: _adam(weights[name], grads[name], m[name], v[name], steps + 1) for name in m}
        weights, m, v = ({name: new[name][part] for name in new} for part in range(3))
        return (weights, new_statistics, m, v, steps + 1), loss

    def runner(self, way: Way) -> Callable[[], float]:
        update = jax.jit(self._update, static_argnums=3, donate_argnums=0)

        def step() -> float:
            self.state, loss = update(self.state, self.x, self.y, self.drops)
            return float(loss)

        return step


def wait() -> None:
    """A step reads its loss, which waits for all of it."""


def read(array: Any) -> Values:
    return np.asarray(array)
