"""The format of Adam's 8-bit moments, as docs/kernels.md gives it, in NumPy and float64."""

import numpy as np

BLOCK = 256


def in_blocks(values, order):
    flat = np.asarray(values, "float64").transpose(order).ravel()
    return np.pad(flat, (0, -flat.size % BLOCK)).reshape(-1, BLOCK)


def from_blocks(blocks, shape, order):
    stored = blocks.ravel()[: int(np.prod(shape))].reshape([shape[axis] for axis in order])
    return stored.transpose(np.argsort(order))


def _height(roots):
    """A float's exponent plus its fraction. Levels with d digits are 2^-d apart in this."""
    fraction, exponent = np.frexp(roots)
    return exponent + 2 * fraction - 2


def _at_height(height):
    return (1 + height % 1) * 2.0 ** np.floor(height)


def stored(state, position=0):
    """A parameter's codes in blocks, its scales, and the order of its axes."""
    m, v, scales = (state[f"{name}.{position}"].numpy() for name in ("m", "v", "scales"))
    order = state.get(f"order.{position}", [*range(m.ndim)])
    return in_blocks(m, order), in_blocks(v, order), scales.astype("float64"), order


def decode(state, position=0):
    ratios, roots, scales, order = stored(state, position)
    unit, top, digits = scales.T[:, :, None]
    root = np.where(roots == 0, 0, _at_height(_height(top) - (253 - roots) / 2**digits))
    shape = state[f"m.{position}"].shape
    return [from_blocks(each, shape, order) for each in ((ratios - 128) * unit * root, root**2)]


def fractions(step, blocks):
    """What is added to the ratios and to the roots, before they are rounded down."""
    mixed = golden = step * 0x9E3779B9 % 2**32
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        mixed = (mixed ^ mixed >> shift) * factor % 2**32
    elements = np.arange(blocks * BLOCK).reshape(blocks, BLOCK)
    pairs = ((mixed, 0xC13FA9A9), (golden, 0x91E10DA5))
    return [(first + elements * stride) % 2**32 / 2**32 for first, stride in pairs]


def encode(m, v, order, step=None):
    """Codes in blocks, and scales. It rounds to nearest if there is no step."""
    m, root = in_blocks(m, order), np.sqrt(in_blocks(v, order))
    for_ratio, for_root = (0.5, 0.5) if step is None else fractions(step, len(m))
    ratio = np.divide(m, root, out=np.zeros_like(m), where=root > 0)
    unit = np.abs(ratio).max(axis=1, keepdims=True) / 127
    ratios = 128 + np.floor(
        np.divide(ratio, unit, out=np.zeros_like(m), where=unit > 0) + for_ratio
    )
    height, most = _height(root), _height(root.max(axis=1, keepdims=True))
    width = most - np.where(root > 0, height, most).min(axis=1, keepdims=True)
    digits = np.clip(np.floor(np.log2(251 / (width + 1e-30))), 3, 15)
    top = np.ceil(most * 2**digits) / 2**digits
    roots = np.where(
        root > 0, np.maximum(np.floor(253 + (height - top) * 2**digits + for_root), 1), 0
    )
    return ratios, roots, np.hstack([unit, _at_height(top), digits])
