"""Poison, guards and the bypass of the pool. They are set at start-up, so each is a process."""

import pytest
from support import output_of, run_script

DEBUG = {"PYNEEDLE_DEBUG": "1"}
TRAINING = """
    import pyneedle as ndl
    from pyneedle import nn

    ndl.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 5, 3, stride=2), nn.BatchNorm2d(5), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Dropout(0.2), nn.Linear(20, 7),
    )
    optimiser = ndl.optim.Adam(model.parameters())
    x = ndl.init.randn(9, 3, 11, 11)
    y = ndl.Tensor([0, 1, 2, 3, 4, 5, 6, 0, 1], requires_grad=False)
    for _ in range(3):
        loss = nn.SoftmaxLoss()(model(x), y)
        loss.backward()
        optimiser.step()
    print(loss.item())
"""


def test_fresh_and_freed_memory_is_poison():
    script = """
        import numpy as np
        import pyneedle as ndl
        from pyneedle._core import testing

        x = ndl.ones(10)
        address = x._array.buffer_address
        print(set(testing.read_bytes(x.device, address, 40)) == {255})
        del x
        print(set(testing.read_bytes(ndl.default_device(), address, 40)) == {255})
        print(np.isnan(ndl.empty(10).numpy()).all(), ndl.empty(2, dtype="int64").numpy())
    """
    assert output_of(script, env=DEBUG).split("\n") == ["False", "True", "True [-1 -1]"]


def test_an_overrun_names_the_kernel_and_the_allocation():
    script = """
        import pyneedle as ndl
        from pyneedle._core import testing

        x = ndl.ones(2, 3) @ ndl.ones(3, 5)
        for offset in (0, 39, 40, -1, 500, 39):
            try:
                testing.write_byte(x._array, offset)
                print("fine")
            except ndl.DeviceError as error:
                print(error)
    """
    what = "of an allocation of 40 bytes, float32 (2, 5), first written by matmul"
    assert output_of(script, env=DEBUG).split("\n") == [
        "fine",
        "fine",
        f"kernel write_byte wrote past the end of its operand 0, at byte 40 {what}",
        f"kernel write_byte wrote before the start of its operand 0, at byte -1 {what}",
        f"kernel write_byte wrote past the end of its operand 0, at byte 500 {what}",
        "fine",
    ]


def test_training_gives_the_same_bits_with_poison_guards_and_no_pool():
    plain = output_of(TRAINING)
    assert 0 < float(plain) < 10
    assert output_of(TRAINING, env=DEBUG | {"PYNEEDLE_NO_POOL": "1"}) == plain


@pytest.mark.default_allocator
def test_without_the_pool_every_block_is_the_drivers():
    script = """
        import pyneedle as ndl

        for _ in range(5):
            x = ndl.empty(100)
        stats = ndl.memory.stats()
        print(stats.driver_allocs, stats.driver_frees, stats.reserved_bytes)
    """
    assert output_of(script, env={"PYNEEDLE_NO_POOL": "1"}) == "5 3 1024"


@pytest.mark.parametrize("variable", ["PYNEEDLE_DEBUG", "PYNEEDLE_NO_POOL"])
def test_a_setting_that_is_neither_0_nor_1_is_refused(variable):
    result = run_script("import pyneedle as ndl; ndl.empty(1)", env={variable: "yes"})
    assert f'ValueError: {variable} must be 0 or 1, not "yes"' in result.stderr
