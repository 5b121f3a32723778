"""The planner treats a kernel that it has never heard of as that kernel describes itself."""

import pytest
from capture_support import tensor

import pyneedle as ndl
from pyneedle._core import testing
from pyneedle.autograd.value import wrap


def copy_by(kernel, x):
    return wrap(testing.copy_by(kernel, x._array))


@pytest.mark.parametrize(("kernel", "stays"), [("new_copy", False), ("new_check", True)])
def test_a_kernel_that_checks_indices_is_no_dead_work(kernel, stays):
    step = ndl.capture(lambda x: copy_by(kernel, x) is None)
    step(tensor(4))
    assert step.plan.kernels == (kernel,) * stays


def test_a_kernel_cannot_check_indices_without_saying_so():
    with pytest.raises(RuntimeError, match="must declare that it checks indices"):
        copy_by("undeclared_check", tensor(4))


@pytest.mark.parametrize("order", [1, -1])
def test_a_new_product_is_not_recomputed_where_a_copy_would_do(order):
    def fn(x):
        kept = [copy_by(kernel, x) for kernel in ("new_product", "new_copy")[::order]]
        sums = [each.sum() for each in kept]
        busy = ndl.softmax(x * sums[0] * sums[1], 0).sum()
        return [(each * busy).sum() for each in kept]

    x = tensor(256, 256)
    plain = ndl.capture(fn).prepare(x)
    plan = ndl.capture(fn, memory_budget=plain.step_bytes - 200_000).prepare(x)
    assert plan.recomputed == ("new_copy",)


def test_the_profiler_reads_the_same_description():
    x = tensor(8)
    with ndl.profile() as profile:
        copy_by("new_product", x)
        copy_by("new_copy", x)
    work = {kernel.name: (kernel.bytes, kernel.flops) for kernel in profile.kernels()}
    assert work == {"new_product": (64, 2 * 8 * 100_000), "new_copy": (64, None)}
