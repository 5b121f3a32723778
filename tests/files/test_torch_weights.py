import numpy as np
import pytest
import safetensors.torch
import torch
from support import assert_close, randn

import pyneedle as ndl
from pyneedle import nn

IMAGES, SEQUENCE = randn(2, 4, 5, 5), randn(3, 2, 4)
# Square weights among them, where a missed transpose would still fit.
LAYERS = [
    ("Linear", (4, 4), {}, SEQUENCE),
    ("Linear", (4, 3), {"bias": False}, SEQUENCE),
    ("Conv2d", (4, 4, 4), {}, IMAGES),
    ("Conv2d", (4, 6, (2, 3)), {"groups": 2}, IMAGES),
    ("ConvTranspose2d", (4, 4, 4), {}, IMAGES),
    ("ConvTranspose2d", (4, 6, (2, 3)), {"groups": 2, "stride": 2}, IMAGES),
    ("BatchNorm1d", (4,), {}, SEQUENCE[0]),
    ("BatchNorm2d", (4,), {}, IMAGES),
    ("LayerNorm", ((5, 5),), {}, IMAGES),
    ("Embedding", (4, 4), {}, np.array([[3, 0], [1, 1]])),
    ("RNNCell", (4, 4), {}, SEQUENCE[0]),
    ("LSTMCell", (4, 3), {}, SEQUENCE[0]),
    ("RNN", (4, 4), {"num_layers": 2, "bias": False}, SEQUENCE),
    ("LSTM", (4, 3), {"num_layers": 2}, SEQUENCE),
]


def randomised(module):
    torch.manual_seed(0)
    for tensor in module.state_dict().values():
        if tensor.is_floating_point():
            tensor.copy_(torch.rand(tensor.shape) * 0.5 + 0.01)
    return module.eval()


def first(result):
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("name", "sizes", "options", "x"), LAYERS, ids=[row[0] for row in LAYERS])
def test_saved_torch_weights_give_torchs_output(tmp_path, name, sizes, options, x, dtype):
    theirs = randomised(torch.nn.Sequential(getattr(torch.nn, name)(*sizes, **options))).to(dtype)
    safetensors.torch.save_file(theirs.state_dict(), tmp_path / "weights")
    ours = nn.Sequential(getattr(nn, name)(*sizes, **options)).eval()
    ours.load_state_dict(ndl.load(tmp_path / "weights"), layout="torch")
    reference = torch.tensor(x.astype("float64") if x.dtype.kind == "f" else x)
    assert_close(first(ours(ndl.Tensor(x))), first(theirs.double()(reference)))

    exported, expected = ours.state_dict(layout="torch"), theirs.state_dict()
    assert set(exported) == set(expected) - {"0.num_batches_tracked"}
    for key, tensor in exported.items():
        assert_close(tensor, expected[key], 0)


def test_a_torch_state_dict_loads_directly_into_a_subclass():
    class Head(nn.Linear):
        pass

    theirs, ours = torch.nn.Linear(3, 3).bfloat16(), Head(3, 3)
    ours.load_state_dict(dict(theirs.named_parameters()), layout="torch")
    assert_close(ours.weight, theirs.weight.T.float(), 0)


def test_misfits_are_told_in_torchs_terms():
    state = torch.nn.Linear(2, 3).state_dict()
    with pytest.raises(ValueError, match=r"weight has shape \(3, 2\), but must have \(3, 5\)"):
        nn.Linear(5, 3).load_state_dict(state, layout="torch")
    with pytest.raises(ValueError, match='need layout="torch"'):
        nn.Linear(2, 3).load_state_dict(state)
