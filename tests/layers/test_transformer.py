import numpy as np
import pytest
import torch
from support import assert_close, assert_matches_torch, randn, without_noise
from torch.nn import functional

import pyneedle as ndl
from pyneedle import nn


class Reference:
    """needle's formulas in PyTorch, on float64 copies of a model's parameters."""

    def __init__(self, model):
        self.copies = {
            parameter: torch.tensor(parameter.numpy().astype("float64"), requires_grad=True)
            for parameter in model.parameters()
        }

    def linear(self, layer, x):
        return x @ self.copies[layer.weight] + self.copies.get(layer.bias, 0)

    def norm(self, layer, x):
        weight, bias = self.copies[layer.weight], self.copies[layer.bias]
        return functional.layer_norm(x, weight.shape, weight, bias)

    def attention(self, layer, *inputs):
        heads = []
        for name, x in zip("qkv", inputs, strict=True):
            x = self.norm(getattr(layer, f"prenorm_{name}"), x)
            x = self.linear(getattr(layer, f"{name}_projection"), x)
            heads.append(x.unflatten(2, (layer.num_head, -1)).transpose(1, 2))
        result = functional.scaled_dot_product_attention(*heads, is_causal=layer.causal)
        return self.linear(layer.out_projection, result.transpose(1, 2).flatten(2))

    def transformer(self, model, x):
        x = x if model.batch_first else x.transpose(0, 1)
        x = x + self.copies[model.positions.weight][: x.shape[1]]
        for layer in model.layers:
            x = x + self.attention(layer.attention, x, x, x)
            norm, widen, _, _, narrow, _ = layer.feed_forward.modules
            x = x + self.linear(narrow, self.linear(widen, self.norm(norm, x)).relu())
        return x if model.batch_first else x.transpose(0, 1)

    def assert_same_gradients(self):
        for parameter, copy in self.copies.items():
            assert parameter.grad.dtype == parameter.dtype
            assert_close(parameter.grad, without_noise(copy.grad))


@pytest.mark.parametrize("course", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("causal", "batch_first"), [(True, False), (False, True)])
def test_transformer(causal, batch_first, dtype, course):
    ndl.set_course_mode(course)
    options = {"causal": causal, "batch_first": batch_first, "sequence_len": 40}
    model = nn.Transformer(13, 21, 2, num_head=3, dim_head=5, **options)
    reference = Reference(model)
    assert_matches_torch(
        lambda x: model(x)[0],
        lambda x: reference.transformer(model, x),
        randn(35, 3, 13, dtype=dtype),
    )
    reference.assert_same_gradients()


def test_cross_attention():
    layer = nn.AttentionLayer(6, 2, 4, k_features=5, v_features=7, out_features=3, causal=False)
    reference = Reference(layer)
    arrays = randn(2, 4, 6), randn(2, 9, 5), randn(2, 9, 7)
    assert_matches_torch(layer, lambda *inputs: reference.attention(layer, *inputs), *arrays)
    reference.assert_same_gradients()


def test_dropout_acts_only_in_training():
    model = nn.Transformer(8, 8, 1, dropout=0.5, sequence_len=5)
    x = randn(5, 2, 8)
    expected = Reference(model).transformer(model, torch.tensor(x).double())
    assert np.abs(model(ndl.Tensor(x))[0].numpy() - expected.detach().numpy()).max() > 0.1
    output, state = model.eval()(ndl.Tensor(x))
    assert_close(output, expected)
    assert_close(state, np.zeros(x.shape))


def test_weights_are_drawn_in_needles_order():
    model = nn.Transformer(4, 5, 1, num_head=2, dim_head=3, sequence_len=7)
    positions, *rest = (p for p in model.parameters() if p.ndim == 2)
    np.random.seed(0)
    assert_close(positions, np.random.randn(7, 4))
    shapes = [(4, 6), (4, 6), (4, 6), (6, 4), (4, 5), (1, 5), (5, 4), (1, 4)]
    for parameter, shape in zip(rest, shapes, strict=True):
        fan = shape[0] if shape[0] > 1 else shape[1]
        assert_close(parameter, (2 * np.random.rand(*shape) - 1) * (6 / fan) ** 0.5)


@pytest.mark.parametrize("shape", [(0, 2, 4), (3, 0, 4)])
def test_empty_input(shape):
    model = nn.Transformer(4, 5, 1, sequence_len=7)
    output, _ = model(ndl.Tensor(randn(*shape)))
    assert output.shape == shape
    output.backward()
    for parameter in model.parameters():
        assert_close(parameter.grad, np.zeros(parameter.shape))


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_embedding(dtype):
    layer, ids = nn.Embedding(5, 3), np.array([[4, 0, 4], [1, 4, 0]])
    result = layer(ndl.Tensor(ids, dtype=dtype))
    assert_close(result, layer.weight.numpy()[ids])
    result.backward()
    assert_close(layer.weight.grad, np.repeat([[2], [1], [0], [0], [3]], 3, 1))


@pytest.mark.parametrize("course", [False, True])
@pytest.mark.usefixtures("no_gc")
def test_steps_leave_no_memory_behind(course):
    ndl.set_course_mode(course)
    x = ndl.Tensor(randn(5, 2, 8), requires_grad=False)
    before = ndl.memory.stats().live_bytes
    for build in (lambda: nn.Transformer(8, 8, 1), lambda: nn.LSTM(8, 8, 2), lambda: nn.RNN(8, 8)):
        build()(x)[0].sum().backward()
        assert ndl.memory.stats().live_bytes == before


def test_bad_arguments():
    model = nn.Transformer(4, 5, 1, sequence_len=7)
    with pytest.raises(ValueError, match="positions for 7 steps, but got 8"):
        model(ndl.Tensor(randn(8, 1, 4)))
    with pytest.raises(ValueError, match=r"shape \(T, B, 4\), but got \(7, 4\)"):
        model(ndl.Tensor(randn(7, 4)))
    with pytest.raises(ValueError, match=r"values of shape \(2, 5, 4\), but got \(2, 3, 4\)"):
        nn.AttentionLayer(4, 1, 2)(ndl.Tensor(randn(2, 3, 4)), ndl.Tensor(randn(2, 5, 4)))
