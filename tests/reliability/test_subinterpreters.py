"""Once a subinterpreter has existed, CPython's own test of who holds the GIL always says yes."""

from support import output_of


def test_waits_and_traces_work_after_a_subinterpreter():
    script = """
        import importlib, sys, threading
        name = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
        interpreters = importlib.import_module(name)
        interpreters.destroy(interpreters.create())
        import pyneedle as ndl

        done = threading.Event()

        def hold_the_gil():
            while not done.is_set():
                pass

        x = ndl.Tensor([1.0, 2.0], requires_grad=False)  # one wait inside another
        step = ndl.capture(lambda x: ndl.host_step(id, y := x + 1) or y * 2)
        threading.Thread(target=hold_the_gil, daemon=True).start()
        with ndl.memory.trace() as trace:  # a replay allocates and releases without the GIL
            results = [step(x).tolist() for _ in range(2)]
            kept = ndl.ones(100)
        done.set()
        print(results[1], [leak.line for leak in trace.leaks() if leak.shape == (100,)])
    """
    assert output_of(script) == "[4.0, 6.0] [19]"
