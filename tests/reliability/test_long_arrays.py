"""Strided, broadcast and captured work past 2^31 elements."""

import pytest
from support import output_of

pytestmark = pytest.mark.full

SCRIPT = """
    import pyneedle as ndl

    side = 46341
    column = ndl.zeros(side, 1, dtype="uint8")
    row = ndl.ones(1, side, dtype="uint8")
    column[-1], row[0, -2] = 10, 3

    def corner(x):
        return x[-2:, -2:].tolist()

    square = column + row
    assert corner(square) == [[3, 1], [13, 11]]
    assert corner(square[1:, :-1].contiguous()) == [[1, 3], [11, 13]]
    assert square.sum(0)[-2:].tolist() == [3 * side + 10, side + 10]
    assert square.sum(1)[-2:].tolist() == [side + 2, 11 * side + 2]
    assert square.argmax().item() == side * side - 2
    assert (square > 12).sum().item() == 1
    assert square[square > 12].tolist() == [13]
    assert ndl.cat([square, row])[-2:, -2:].tolist() == [[13, 11], [3, 1]]

    step = ndl.capture(lambda x: ((x + x) * x).max(axis=1)[-2:])
    assert step(square).tolist() == [18, 242]
    del step

    square[ndl.asarray([side - 1]), -1:] = 99
    assert corner(square) == [[3, 1], [13, 99]]
    floats = square.astype("float32")
    del square
    ndl.memory.empty_cache()
    floats *= 0.5
    assert corner(floats) == [[1.5, 0.5], [6.5, 49.5]]
    print(floats.max().item())
"""


def test_strided_broadcast_and_captured_kernels_pass_two_to_the_31_elements():
    assert output_of(SCRIPT, timeout=1800) == "49.5"


def test_one_element_past_two_to_the_31_is_assigned_by_an_index_tensor():
    script = """
        import pyneedle as ndl
        x = ndl.zeros(2**31 + 2, dtype="uint8")
        with ndl.memory.limit(2 * x.size):
            x[ndl.asarray([2**31])] = 99
        print(x[-3:].tolist())
    """
    assert output_of(script) == "[0, 99, 0]"
