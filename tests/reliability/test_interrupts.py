"""Ctrl-C while the host waits for the device."""

import pytest
from support import output_of

SCRIPT = """
    import os, signal, threading
    import pyneedle as ndl
    from pyneedle._core import testing

    signal.signal(signal.SIGINT, signal.default_int_handler)
    count = ndl.zeros(1)

    def many_launches():  # more than the host may run ahead
        for _ in range(2000):
            count.__iadd__(1 / 1024)
        count.__iadd__(48 / 1024)

    replay = ndl.capture(many_launches, rewrites=False)

    def read():
        count.__iadd__(2).item()

    def run_ahead():
        for _ in range(5000):
            count.__iadd__(2)

    def interrupt():
        os.kill(os.getpid(), signal.SIGINT)
        testing.open_gate()

    replay(), read()
    live = ndl.memory.stats().live_bytes
    testing.close_gate(count.device, 60)
    threading.Timer(1, interrupt).start()
    try:
        {call}()
    except KeyboardInterrupt:
        before = count.item()
        replay()
        print(before % 2, count.item() - before, ndl.memory.stats().live_bytes - live)
"""


@pytest.mark.parametrize("call", ["read", "run_ahead", "replay"])
def test_an_interrupt_leaves_whole_steps_and_a_working_device(call):
    assert output_of(SCRIPT.format(call=call), timeout=100) == "0.0 2.0 0"
