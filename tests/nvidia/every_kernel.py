"""Launch the kernels that `pyneedle check` does not reach, and compare them with NumPy."""

import numpy as np

import pyneedle as ndl
from pyneedle import _core, ops
from pyneedle._core import testing
from pyneedle.check import reference, training
from pyneedle.check.probe import Probe


def every_tile(probe):
    for tile in range(testing.gpu_tile_count()):
        testing.force_gpu_tiling(tile, 1)
        inputs = probe.randn(36, 20), probe.randn(20, 24)
        probe.differentiate(f"matmul on tile {tile}", ops.matmul, reference.matmul, *inputs)
        inputs = probe.randn(1, 8, 6, 6), probe.randn(3, 3, 8, 8), probe.randn(8)
        probe.differentiate(f"conv on tile {tile}", ops.conv2d, reference.conv, *inputs)
    testing.free_gpu_tiling()


class WholeNumbers(Probe):
    """Its inputs are -1, 0 and 1, so that short products are exact in bfloat16 and in TF32."""

    def randn(self, *shape):
        return self.integers(3, *shape) - 1.0


def under_autocast(op):
    def run(*inputs):
        with ndl.autocast("bfloat16"):
            return op(*inputs).astype("float32")

    return run


def every_tensor_tile(probe):
    def products(name, wrap):
        inputs = probe.randn(40, 72), probe.randn(72, 24)
        probe.differentiate(f"matmul {name}", wrap(ops.matmul), reference.matmul, *inputs)
        inputs = probe.randn(1, 8, 6, 6), probe.randn(3, 3, 8, 8), probe.randn(8)
        probe.differentiate(f"conv {name}", wrap(ops.conv2d), reference.conv, *inputs)

    for tile in range(testing.gpu_tile_count()):
        testing.force_gpu_tiling(tile, 2)
        products(f"in bfloat16 on tile {tile}", under_autocast)
    testing.free_gpu_tiling()
    _core.allow_tf32(True)
    products("in TF32", lambda op: op)
    _core.allow_tf32(False)


def deep_product(probe):
    depth = (1 << 19) + 1
    a, b = probe.randn(1, depth), probe.randn(depth, 1)
    testing.force_gpu_tiling(0, 1)
    probe.compare("a product in passes", probe.tensor(a) @ probe.tensor(b), a @ b)
    testing.free_gpu_tiling()


def long_attention(probe):
    for depth in (3, 33, 65):
        for queries, keys in ((2, 4097), (4097, 2)):
            inputs = [probe.randn(1, 1, length, depth) for length in (queries, keys, keys)]
            probe.differentiate(
                "attention", ops.attention, reference.attention, *inputs, causal=False
            )


def many_positions(probe):
    values, ids = probe.randn(20_000), probe.integers(20_000, 20_000)
    x = probe.tensor(values)
    probe.compare("a long mask", x[x > 0], values[values > 0])
    for kind in (ids, ids.astype("float64")):
        probe.compare("many rows", ops.embedding(x[:, None], probe.tensor(kind)), values[ids, None])


def scatters_of_integers(probe):
    for dtype in ("uint8", "int32", "int64"):
        values = probe.integers(100, 9, 5).astype(dtype)
        table, chosen = probe.tensor(values), np.array([7, 0, 3])
        table[probe.tensor(chosen)] = probe.tensor(values[:3])
        values[chosen] = values[:3].copy()
        probe.compare(f"a scatter of {dtype}", table, values)


def fixtures(probe):
    byte = ndl.zeros(4, dtype="uint8")
    testing.write_byte(byte._array, 2)
    probe.compare("one byte", byte, np.array([0, 0, 1, 0]))

    values = ndl.zeros(192)
    testing.multiply_add(values._array, 2, 10)
    probe.compare("ten rounds", values, np.full(192, 2.0**10 - 1))


if __name__ == "__main__":
    single, double = (Probe(ndl.device("gpu"), dtype) for dtype in ("float32", "float64"))
    for case in (every_tile, long_attention, scatters_of_integers, fixtures):
        case(single)
    training.optimizers(single)  # they have the largest arguments, for the count below
    for case in (deep_product, many_positions):
        case(single)
        case(double)
    exact = WholeNumbers(ndl.device("gpu"), "float32")
    every_tensor_tile(exact)
    failures = single.failures + double.failures + exact.failures
    assert not failures, failures
    print(_core.census(_core.Schedule.gpu).argument_bytes)
