"""What the tests of attention share: inputs, masks, and PyTorch as the reference."""

import functools

import numpy as np
import torch
from support import assert_matches_torch, randn
from torch.nn import functional

from pyneedle import ops

BATCH, HEADS, QUERIES, KEYS = SCORES = 2, 3, 70, 107


def reference(q, k, v, mask=None, causal=False):
    queries, keys = q.shape[-2], k.shape[-2]
    if causal:
        seen = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)
        if mask is None or mask.dtype == torch.bool:
            mask = seen if mask is None else mask & seen
        else:
            mask = torch.where(seen, mask, -torch.inf)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


def fused(q, k, v, mask=None, **options):
    return ops.attention(q, k, v, mask=mask, **options)


def inputs(queries=QUERIES, keys=KEYS, sizes=(12, 9), heads=(HEADS, HEADS), dtype="float32"):
    shapes = (heads[0], queries, sizes[0]), (heads[1], keys, sizes[0]), (heads[1], keys, sizes[1])
    return [randn(BATCH, *shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes)]


def random_mask(shape, kind):
    """It hides about a third of the scores, whichever its kind."""
    seen = np.asarray(randn(*shape, seed=7) > -0.4)
    return seen if kind == "bool" else np.where(seen, randn(*shape, dtype=kind, seed=8), -np.inf)


def check(*arrays, layout="contiguous", ours=fused, **options):
    pair = (functools.partial(function, **options) for function in (ours, reference))
    assert_matches_torch(*pair, *arrays, layout=layout)
