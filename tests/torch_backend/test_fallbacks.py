"""What stays with PyTorch, and what the user is told of it."""

import warnings

import pytest
import torch
from compile_support import assert_agrees, assert_program_agrees, compiled, leaves
from support import output_of, run_script
from torch.autograd import forward_ad

import pyneedle as ndl
from pyneedle.torch_backend import plans


def with_lacking_ops(x, w):
    y = torch.lgamma((x @ w).exp() + 1)
    return torch.fft.rfft(y.cumprod(0) * 0.1).abs().tanh() * torch.lgamma(x[:, :3].exp())


def test_one_warning_lists_all_lacking_ops_and_the_result_is_right():
    def program(fn, x, w):
        return [torch.autograd.grad(fn(x[:n], w).sum(), (x, w)) for n in (4, 3, 2)]

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_program_agrees(program, with_lacking_ops, *leaves((4, 4), (4, 4)), strict=False)
    (warning,) = [each for each in caught if each.category is ndl.FallbackWarning]
    text, first_line = str(warning.message), with_lacking_ops.__code__.co_firstlineno + 1
    assert text.count("aten.lgamma") == 1 and "aten.cumprod" in text and "complex64" in text
    assert (warning.filename, warning.lineno) == (__file__, first_line)
    assert any("matmul" in plan.kernels for plan in plans())


@pytest.mark.parametrize(
    ("options", "says"),
    [({}, "strict"), ({"strict": False, "memory_budget": "1GB"}, "memory_budget")],
)
def test_strict_or_a_budget_makes_that_an_error_before_anything_runs(options, says):
    count = torch.zeros(())

    def fn(x):
        count.add_(1)
        return x.cumprod(0)

    for _ in range(2):
        with pytest.raises(
            ndl.CaptureError, match=rf"(?s){says}.*aten.cumprod at .*test_fallbacks.py"
        ):
            compiled(fn, **options)(torch.ones(3))
    assert count == 0


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, grad):
        return -2 * grad


@torch.compiler.allow_in_graph
def unseen(x):
    return Reversal.apply(x)


def with_a_hook(x):
    y = x.sin()
    y.register_hook(lambda grad: grad * 3)
    return y.cos()


def in_other_modes(x):
    with torch.no_grad():
        scale = x.cumprod(0)
    with torch.autocast("cpu"):
        y = torch.addbmm(x[:, None], x[None, :, None], x[None, None, :1])
    return y.float() * scale


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: Reversal.apply(x.sin()).cos(),
        lambda x: unseen(x.sin()).cos(),
        lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 2,)) + 1,
        lambda x: torch.vmap(torch.sin)(x) * 2,
        lambda x: (x * 2).as_strided((2, 2), (1, 1)).sin(),
        lambda x: (x * 4).to(torch.int16).float() * x,
        with_a_hook,
        in_other_modes,
    ],
)
def test_what_no_aten_op_shows_keeps_its_meaning(fn):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ndl.FallbackWarning)
        assert_agrees(fn, *leaves((4,)), strict=False)


def test_tensors_on_other_devices_are_left_with_a_message():
    with pytest.warns(ndl.FallbackWarning, match="a tensor on meta"):
        fn = compiled(lambda a, b: (a @ a, b.exp()), strict=False)
        there, here = fn(torch.ones(3, 3, device="meta"), torch.zeros(2))
    assert (there.device.type, here.tolist(), len(plans())) == ("meta", [1, 1], 1)


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        (
            {"options": {"memory_budgt": 1}},
            "no option 'memory_budgt'; its options are memory_budget",
        ),
        ({"options": {"memory_budget": "lots"}}, "memory_budget must be a number of bytes"),
        ({"options": {"strict": "no"}}, "strict must be True or False"),
        ({"options": {"max_plans": 0}}, "max_plans must be"),
        ({"mode": "max-autotune"}, "no mode 'max-autotune'"),
    ],
)
def test_bad_options(settings, says):
    with pytest.raises(ValueError, match=says):
        torch.compile(lambda x: x + 1, backend="pyneedle", **settings)(torch.ones(1))


def test_course_mode_is_refused(course_mode):
    with pytest.raises(ndl.CaptureError, match="course mode"):
        compiled(lambda x: x + 1)(torch.ones(1))


def test_neither_package_imports_the_other_until_it_is_asked_for():
    assert output_of("import sys, pyneedle; print('torch' in sys.modules)") == "False"
    script = """
        import sys, torch
        print("pyneedle" in sys.modules, "accelerate" in sys.modules)
        torch.set_num_threads(2)
        print(torch.compile(lambda x: x + 1, backend="pyneedle")(torch.ones(1)).item())
        print(len(sys.modules["pyneedle.torch_backend"].plans()), torch.get_num_threads())
    """
    assert output_of(script).split() == ["False", "False", "2.0", "1", "2"]


def test_another_release_of_pytorch_is_refused():
    result = run_script("import torch; torch.__version__ = '2.1.0'; import pyneedle.torch_backend")
    assert "supports PyTorch 2.13, and this is 2.1.0" in result.stderr


def test_forward_mode_keeps_its_tangent():
    with forward_ad.dual_level(), pytest.warns(ndl.FallbackWarning, match="forward-mode"):
        y = compiled(torch.sin, strict=False)(forward_ad.make_dual(torch.zeros(2), torch.ones(2)))
        assert forward_ad.unpack_dual(y).tangent.tolist() == [1, 1]


def test_a_forked_worker_runs_a_compiled_function_in_pytorch():
    script = """
        import torch
        double = torch.compile(lambda x: x * 2, backend="pyneedle")
        double(torch.ones(2))
        collate = lambda items: double(torch.tensor(items))
        loader = torch.utils.data.DataLoader([1.0, 2.0], 2, num_workers=1, collate_fn=collate)
        print(next(iter(loader)).tolist())
    """
    assert output_of(script) == "[2.0, 4.0]"
