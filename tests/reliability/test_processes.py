"""Exit, fork and multiprocessing, in the middle of captured steps, traces and queued work."""

import textwrap

import pytest
from support import run_command, run_script

PRELUDE = """
    import os, signal, sys, threading, time, warnings
    import numpy as np
    import pyneedle as ndl
    from pyneedle import data, nn
    from pyneedle._core import testing

    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
    loader = data.DataLoader(data.NDArrayDataset(np.ones((8, 6), "f"), np.zeros(8, int)), 4)

    def make_step():
        model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 4))
        optimizer = ndl.optim.Adam(model.parameters())

        def step(x, y):
            loss = nn.SoftmaxLoss()(model(x), y)
            loss.backward()
            optimizer.step()
            optimizer.reset_grad()
            return loss

        return step

    def is_child():
        if os.fork():
            return False
        signal.alarm(20)  # so that a child that hangs does not outlive the test
        return True

    def childs_status():
        return os.waitstatus_to_exitcode(os.wait()[1])

    def status_of(work):
        '''3 if a child is refused the work, with the advice to spawn.'''
        if is_child():
            try:
                work()
            except ndl.DeviceError as error:
                os._exit(3 if "spawn" in str(error) else 4)
            os._exit(0)
        return childs_status()
"""


def program(source):
    return textwrap.dedent(PRELUDE) + textwrap.dedent(source)


def outcome(source):
    result = run_script(program(source), timeout=120)
    return result.returncode, result.stdout.strip(), result.stderr


DAEMONS = {
    "training": "lambda: [eager(*batch) for batch in loader]",
    "replay": "lambda: [captured(*batch) for batch in loader]",
    "empty_cache": "lambda: (ndl.ones(2**20).shape, ndl.memory.empty_cache())",
    "host_step": "lambda: ndl.host_step(nap, x)",
    "replayed_host_step": "ndl.capture(lambda: ndl.host_step(nap, x))",
    "recording": "lambda: ndl.capture(nap)()",
}


@pytest.mark.parametrize("work", DAEMONS)
def test_exit_while_a_daemon_thread_is_at_work(work):
    script = f"""
        eager, captured = make_step(), ndl.capture(make_step())
        x, has_started = ndl.ones(1), threading.Event()

        def nap(*_):
            for _ in range(100):
                time.sleep(0.001)

        def repeat(work):
            while True:
                work()
                has_started.set()

        ndl.memory.trace().__enter__()
        threading.Thread(target=repeat, args=[{DAEMONS[work]}], daemon=True).start()
        assert has_started.wait(60)
        time.sleep(0.02)
        sys.exit(3)
    """
    assert outcome(script) == (3, "", "")


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("sys.exit(3)", 3), ("1 / 0", 1)])
def test_exit_with_plans_unused_capsules_and_an_error_that_nobody_read(ending, status):
    code, _, errors = outcome(f"""
        step = ndl.capture(make_step())
        x, y = next(iter(loader))
        step(x, y)
        capsules = [x.__dlpack__(), (x + 1).__dlpack__(max_version=(1, 1))]
        capsules.append(capsules)
        imported = ndl.from_dlpack(x * 2)
        testing.close_gate(x.device, 0.3)
        losses = [step(imported, y) for _ in range(5)]
        del imported
        testing.fail_later(x.device, "planted fault")
        {ending}
    """)
    assert code == status
    assert errors.endswith("division by zero\n") if status == 1 else errors == ""


def test_exit_handlers_and_finalisers_may_still_use_the_device():
    script = """
        import atexit, os
        atexit.register(lambda: print((x @ x)[0, 0].item(), flush=True))  # runs after pyneedle's
        import pyneedle as ndl

        class Late:
            def __del__(self, write=os.write):
                self.queued = [self.x @ self.x for _ in range(20)]
                write(1, b"queued")

        late = Late()
        late.x = x = ndl.ones(300, 300)
    """
    result = run_script(script)
    assert (result.returncode, result.stdout, result.stderr) == (0, "300.0\nqueued", "")


def test_a_forked_child_is_refused_every_use_of_the_device():
    script = """
        step, (x, y) = ndl.capture(make_step()), next(iter(loader))
        loss = (ndl.Tensor([1.0]) ** 2).sum()
        uses = [
            lambda: step(x, y),
            lambda: ndl.capture(make_step())(x, y),
            lambda: next(iter(loader)),
            lambda: x.__iadd__(1),
            loss.backward,
            x.__dlpack__,
            x.device.synchronize,
            ndl.memory.empty_cache,
        ]
        with ndl.memory.trace() as trace:
            before = step(x, y).item()
            print({status_of(use) for use in uses}, status_of(step.reset))
            print(step(x, y).item() < before, step.recordings)
    """
    assert outcome(script) == (0, "{3} 0\nTrue 1", "")


@pytest.mark.parametrize("queued", [0, 20])
def test_a_forked_child_ends_normally_whatever_was_queued(queued):
    script = f"""
        x = ndl.ones(1000, 1000)
        (x @ x).numpy()
        products = [x @ x for _ in range({queued})]
        if is_child():
            del x, products
            print("child")
            sys.exit(5)
        print(childs_status(), (x @ x)[0, 0].item())
    """
    assert outcome(script) == (0, "child\n5 1000.0", "")


BLOCKS = {"trace": "memory.trace()", "profile": "profile()", "limit": "memory.limit(2**30)"}


@pytest.mark.parametrize("block", BLOCKS)
def test_a_forked_child_leaves_its_parents_blocks(block):
    script = f"""
        with ndl.{BLOCKS[block]}:
            x = ndl.ones(3)
            x.numpy()
            if is_child():
                sys.exit(5)
        print(childs_status())
    """
    assert outcome(script) == (0, "5", "")


def test_a_forked_child_is_refused_a_step_that_another_thread_was_replaying():
    script = """
        is_inside, may_go_on = threading.Event(), threading.Event()

        def pause(_):
            is_inside.set()
            may_go_on.wait()

        step, x = ndl.capture(lambda x: ndl.host_step(pause, x + 1)), ndl.ones(1)
        threading.Thread(target=step, args=[x]).start()
        is_inside.wait()
        print(status_of(lambda: step(x)))
        may_go_on.set()
    """
    assert outcome(script) == (0, "3", "")


def test_a_forked_child_can_set_the_seed_while_another_thread_makes_the_first_draw():
    script = """
        is_inside, may_go_on = threading.Event(), threading.Event()

        def pause(device, random_state=ndl._core.random_state):
            is_inside.set()
            may_go_on.wait()
            return random_state(device)

        ndl._core.random_state = pause
        threading.Thread(target=ndl.dropout, args=[ndl.ones(4), 0.5]).start()
        is_inside.wait()
        print(status_of(lambda: ndl.manual_seed(0)))
        may_go_on.set()
    """
    assert outcome(script) == (0, "0", "")


def test_a_forked_child_drops_tensors_while_another_thread_was_allocating():
    script = """
        kept, is_done = [ndl.ones(2**n) for n in range(20)], threading.Event()

        def churn():
            while not is_done.is_set():
                ndl.ones(2**20)
                ndl.memory.empty_cache()

        with ndl.memory.trace():
            (thread := threading.Thread(target=churn)).start()
            print({status_of(kept.clear) for _ in range(20)})
            is_done.set()
            thread.join()
    """
    assert outcome(script) == (0, "{0}", "")


def test_workers_of_a_traced_process_compute_if_spawned_and_are_told_so_if_forked(tmp_path):
    source = """
        import multiprocessing

        def total(values):
            return ndl.Tensor(values).sum().item()

        if __name__ == "__main__":
            with ndl.memory.trace() as trace:
                for method in ("spawn", "forkserver"):
                    with multiprocessing.get_context(method).Pool(1) as pool:
                        print(pool.apply(total, [ndl.ones(3) * 2]))
                with multiprocessing.get_context("fork").Pool(1) as pool:
                    print(pool.apply(abs, [-1]))
                    try:
                        pool.apply(total, [[1.0]])
                    except ndl.DeviceError as error:
                        print("spawn" in str(error))
            print(trace.leaks())
    """
    (path := tmp_path / "workers.py").write_text(program(source))
    result = run_command(path, timeout=120)
    assert (result.stdout.split(), result.stderr) == (["6.0", "6.0", "1", "True", "[]"], "")
