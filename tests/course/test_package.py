"""The needle package: its paths, and the graph that its programs see."""

import builtins
import importlib

import numpy as np
import pytest
import torch
from support import assert_close, assert_matches_torch, exact, output_of, randn, run_script

import needle as ndl
import pyneedle

pytestmark = pytest.mark.usefixtures("course_mode")

SURFACE = {
    "": "Tensor TensorTuple TensorOp TensorTupleOp ones zeros ones_like zeros_like summation stack",
    "autograd": "Tensor TensorTuple TensorOp TensorTupleOp",
    "ops.ops_mathematic": """add multiply divide power add_scalar mul_scalar divide_scalar
        power_scalar negate log exp relu tanh transpose reshape broadcast_to summation matmul stack
        split flip dilate undilate conv EWiseAdd EWiseMul EWiseDiv EWisePow AddScalar MulScalar
        DivScalar PowerScalar Negate Log Exp ReLU Tanh Transpose Reshape BroadcastTo Summation
        MatMul Stack Split Flip Dilate UnDilate Conv""",
    "ops.ops_logarithmic": "logsumexp logsoftmax LogSumExp LogSoftmax",
    "ops.ops_tuple": "make_tuple tuple_get_item fused_add_scalars",
    "init.init_basic": "rand randn constant ones zeros randb one_hot zeros_like ones_like",
    "init.init_initializers": "xavier_uniform xavier_normal kaiming_uniform kaiming_normal",
    "nn.nn_basic": """Parameter Module Identity Linear Flatten ReLU Sequential SoftmaxLoss
        BatchNorm1d BatchNorm2d LayerNorm1d Dropout Residual Tanh""",
    "nn.nn_conv": "Conv",
    "nn.nn_sequence": "Sigmoid RNNCell RNN LSTMCell LSTM Embedding",
    "nn.nn_transformer": "MultiHeadAttention AttentionLayer TransformerLayer Transformer",
    "optim": "Optimizer SGD Adam",
    "data.data_basic": "Dataset DataLoader",
    "data.data_transforms": "Transform RandomFlipHorizontal RandomCrop",
    "data.datasets.mnist_dataset": "MNISTDataset",
    "data.datasets.ndarray_dataset": "NDArrayDataset",
    "data.datasets.cifar10_dataset": "CIFAR10Dataset",
    "data.datasets.ptb_dataset": "Dictionary Corpus batchify get_batch",
    "backend_ndarray.ndarray": "NDArray BackendDevice cpu cuda cpu_numpy array full empty",
    "backend_selection": "NDArray cpu cuda cpu_numpy default_device all_devices",
    "backend_numpy": "cpu default_device",
}


@pytest.mark.parametrize("path", SURFACE)
def test_needles_paths_give_pyneedles_objects(path):
    package = path.partition(".")[0]
    home = "ndarray" if package.startswith("backend") else package.replace("autograd", "")
    ours = getattr(pyneedle, home) if home else pyneedle
    imported, reached = importlib.import_module(f"needle.{path}".rstrip(".")), ndl
    for part in filter(None, path.split(".")):
        reached = getattr(reached, part)
    for name in SURFACE[path].split():
        assert getattr(imported, name) is getattr(reached, name) is getattr(ours, name)


def test_only_importing_needle_turns_on_course_mode():
    script = """
        import pyneedle
        print(pyneedle.course_mode())
        from needle.nn.nn_basic import *
        from needle import *
        print(pyneedle.course_mode(), BACKEND, array_api.NDArray is NDArray, autograd.LAZY_MODE)
    """
    assert output_of(script, env={"NEEDLE_BACKEND": "np"}) == "False\nTrue np True False"


def test_an_unknown_backend_is_refused():
    assert "not 'jax'" in run_script("import needle", env={"NEEDLE_BACKEND": "jax"}).stderr


def test_topological_order_has_needles_nodes():
    a, b = ndl.Tensor([2.0]), ndl.Tensor([5.0])
    order = ndl.autograd.find_topo_sort([(3 * a - b) * a])
    assert [node.item() for node in order] == [2, 6, 5, -5, 1, 2]
    assert order[0] is a and order[2] is b


def test_topological_order_of_a_deep_graph_with_a_tuple():
    value = ndl.split(ndl.Tensor([[0.0], [7.0]]), 0)[0]
    for _ in range(3000):
        value = value + 1
    order = ndl.autograd.find_topo_sort([value, value])
    assert order[0].is_leaf() and order[-1] is value
    assert [node.item() for node in order[-3000::1000]] == [1, 1001, 2001]


def test_the_counter_follows_live_tensors(no_gc):
    before = ndl.autograd.TENSOR_COUNTER
    kept = [ndl.Tensor([1.0]) for _ in range(3)]
    assert ndl.autograd.TENSOR_COUNTER - before == 3
    ndl.autograd.TENSOR_COUNTER = 100
    kept.clear()
    assert ndl.autograd.TENSOR_COUNTER == 97
    ndl.autograd.TENSOR_COUNTER = before


def test_backward_overwrites_and_can_be_repeated_on_a_gradient():
    values = randn(3, dtype="float64")
    x = ndl.Tensor(values)
    square = x * x
    ndl.autograd.compute_gradient_of_variables(square * x, ndl.ones_like(x))
    assert_close(square.grad, values)
    assert_close(x.grad, 3 * values**2)
    x.grad.backward()
    assert_close(x.grad, 6 * values)
    assert_close(ndl.autograd.sum_node_list([x, x, square]), 2 * values + values**2)


def test_a_gradient_check_by_writing_to_cached_data():
    a, b = exact(randn(2, 3, dtype="float64")), exact(randn(3, dtype="float64"))
    weights = randn(2, 3, dtype="float64", seed=1)

    def total():
        return (ndl.divide(a, b).numpy() * weights).sum()

    numerical = np.zeros(3)
    for j in range(3):
        b.realize_cached_data().flat[j] += 1e-6
        above = total()
        b.realize_cached_data().flat[j] -= 2e-6
        numerical[j] = (above - total()) / 2e-6
        b.realize_cached_data().flat[j] += 1e-6
    out = ndl.divide(a, b)
    assert_close(out.op.gradient_as_tuple(exact(weights), out)[1], numerical, 1e-7)


def test_a_custom_op_on_the_array_api():
    class Softplus(ndl.TensorOp):
        def compute(self, a):
            return ndl.array_api.log(1 + ndl.array_api.exp(a))

        def gradient(self, out_grad, node):
            return out_grad / (1 + ndl.exp(-node.inputs[0]))

    values = randn(4, dtype="float64")
    x = ndl.Tensor(values)
    y = Softplus()(2 * x)
    y.sum().backward()
    assert_close(y, np.logaddexp(0, 2 * values))
    assert_close(x.grad, 2 / (1 + np.exp(-2 * values)))


def test_star_imports_hide_nothing_that_needles_do_not():
    names = {}
    exec("from needle import *; from needle.backend_ndarray import *", names)
    assert {"Tensor", "nn", "cpu", "array"} <= names.keys()
    assert names.keys() & {"random", *vars(builtins)} == {"sum"}


class Im2Col(ndl.TensorOp):
    """A convolution as the course teaches it: one strided view and one product."""

    def compute(self, x, weight):
        x = x.pad(((0, 0), (1, 1), (1, 1), (0, 0)))
        (n, h, w, c), (sn, sh, sw, sc), k = x.shape, x.strides, weight.shape[0]
        patches = x.as_strided((n, h - k + 1, w - k + 1, k, k, c), (sn, sh, sw, sh, sw, sc))
        rows = patches.compact().reshape((-1, k * k * c))
        return (rows @ weight.compact().reshape((k * k * c, -1))).reshape((*patches.shape[:3], -1))

    def gradient(self, out_grad, node):
        weight = ndl.flip(node.inputs[1], (0, 1)).transpose((2, 3))
        return Im2Col()(out_grad, weight), None


def test_a_hand_written_convolution_matches_torch():
    def theirs(x):
        kernel = torch.tensor(weight.astype(float)).permute(3, 2, 0, 1)
        return torch.conv2d(x.permute(0, 3, 1, 2), kernel, padding=1).permute(0, 2, 3, 1)

    weight = randn(3, 3, 2, 4)
    assert_matches_torch(
        lambda x: Im2Col()(x, ndl.Tensor(weight)), theirs, randn(2, 5, 4, 2), layout="transposed"
    )
