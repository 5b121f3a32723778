"""Graphs far deeper than Python's or C's stack, in each thing that walks or frees one."""

import pytest
from support import output_of

SCRIPT = """
    import copy, gc, pickle, threading
    import pyneedle as ndl

    def chain(y, link=lambda y: y * 1):
        for _ in range({depth}):
            y = link(y)
        return y

    def plain():
        chain(x).backward()

    def create_graph():
        chain(x).backward(create_graph=True)

    def course_mode():
        ndl.set_course_mode(True)
        plain()
        ndl.set_course_mode(False)

    def checkpoint():
        ndl.checkpoint(chain, x).backward()

    def capture():
        ndl.capture(plain)()

    def views():
        chain(x + 0, lambda y: y[:]).__iadd__(1).backward()

    def writes():
        chain(x + 0, lambda y: y.__iadd__(1)).backward()

    def copies():
        y = chain(x)
        assert copy.deepcopy(y).item() == pickle.loads(pickle.dumps(y)).item() == 1
        y.backward()

    def trace():
        with ndl.memory.trace() as recorded:
            y = chain(x)
        assert recorded.findings()[0].nodes == {depth}
        y.backward()

    def run(work):
        work()
        print(x.grad.item(), end=" ")
        x.grad = None
        print(ndl.memory.stats().live_bytes - start)

    gc.disable()
    x = ndl.Tensor([1.0])
    (x * 1 + 1).numpy()  # the compiler needs a stack of the usual size
    start = ndl.memory.stats().live_bytes
    threading.stack_size(512 << 10)
    for work in [{works}]:
        (thread := threading.Thread(target=run, args=[work])).start()
        thread.join()
"""
WORKS = "plain create_graph course_mode checkpoint capture views writes copies trace"


def assert_each_gives_its_gradient_and_leaks_nothing(works, depth):
    output = output_of(SCRIPT.format(works=", ".join(works), depth=depth), timeout=900)
    assert output.splitlines() == ["1.0 0"] * len(works)


@pytest.mark.parametrize("depth", [5_000, pytest.param(100_000, marks=pytest.mark.full)])
def test_nothing_recurses_over_a_graph_even_on_a_small_stack(depth):
    assert_each_gives_its_gradient_and_leaks_nothing(WORKS.split(), depth)


def test_backward_passes_through_a_hundred_thousand_nodes():
    assert_each_gives_its_gradient_and_leaks_nothing(["plain"], 100_000)
