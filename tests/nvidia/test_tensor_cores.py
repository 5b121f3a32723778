"""The PTX for tensor cores on the mock, their proof, and what runs if that fails."""

import json

import pytest
from nvidia_support import with_tests_on_path
from rounding_support import BFLOAT16, FLOAT16, FLOAT32
from support import output_of
from tensor_core_support import (
    TRANSPOSITIONS,
    check_epilogue,
    check_every_form,
    check_matmul,
    check_tf32,
    tiling,
)

import pyneedle as ndl
from pyneedle import _core
from pyneedle._core import testing

# It prints why there are no tensor cores, and the errors of a bfloat16 and of a TF32 product.
PRODUCTS = """
    import json
    import numpy as np
    import pyneedle as ndl
    from pyneedle import _core

    def error(values, dtype):
        x = ndl.Tensor(values.astype("float32")).astype(dtype)
        product = (x @ x.transpose()).astype("float32").numpy()
        return float(np.abs(product - values @ values.T).max())

    whole_numbers = np.random.default_rng(0).integers(-2, 3, (136, 40))
    _core.allow_tf32(True)
    errors = error(whole_numbers, "bfloat16"), error(np.eye(8) * (1 + 2**-11), "float32")
    print(json.dumps([_core.why_no_tensor_cores(ndl.default_device()), *errors]))
"""


def test_the_card_passes_the_proof():
    assert _core.why_no_tensor_cores(ndl.default_device()) == ""


@pytest.mark.parametrize("tile", range(testing.gpu_tile_count()))
def test_every_form_of_a_tile(tile):
    with tiling(tile):
        check_every_form((136, 136, 72))
        check_epilogue(72, FLOAT16, FLOAT32)
        check_epilogue(7, FLOAT32, BFLOAT16)
    with tiling(tile, 3):
        check_matmul((8, 168, 136), BFLOAT16, batch=(2,))


def test_ragged_operands():
    check_every_form((67, 45, 33))


@pytest.mark.parametrize("transposed", TRANSPOSITIONS)
def test_tf32(transposed):
    with tiling(0):
        check_tf32((132, 68, 132), transposed)


def test_a_card_that_miscomputes_takes_the_plain_path():
    reason, *errors = json.loads(output_of(PRODUCTS, env=with_tests_on_path(MOCK_CUDA_WRONG_MMA=1)))
    assert "small known bfloat16 product" in reason
    assert errors == [0, 0]

    reason, bfloat16_error, tf32_error = json.loads(output_of(PRODUCTS))
    assert (reason, bfloat16_error) == ("", 0) and tf32_error > 2**-11


def test_the_proof_runs_once_and_is_not_counted():
    script = """
        import pyneedle as ndl
        from nvidia_support import Mock
        from pyneedle import _core

        def counts():
            return Mock().calls("cuLaunchKernel"), _core.census(_core.Schedule.gpu).kernels

        device = ndl.default_device()
        device.start()
        before = counts()
        records = _core.testing.record(lambda: [_core.why_no_tensor_cores(device) for _ in "ab"])
        print(len(records), *(now - then for now, then in zip(counts(), before)))
    """
    assert output_of(script, env=with_tests_on_path()) == "0 1 0"
