"""PyTorch's OpenMP threads sleep while our kernels run. A benchmark times what that saves."""

from support import output_of


def test_openmp_workers_sleep_during_the_work_and_serve_pytorch_afterwards():
    # With this policy, a worker that is outside a region spins for minutes.
    script = """
        import threading, time
        from pathlib import Path
        import pytest, torch
        from pyneedle._core import interop

        def others_running():
            own = str(threading.get_native_id())
            tasks = [task for task in Path("/proc/self/task").iterdir() if task.name != own]
            return any((task / "stat").read_text().rpartition(") ")[2][0] == "R" for task in tasks)

        def work():
            print(any(time.sleep(0.01) or not others_running() for _ in range(500)))
            raise KeyError("from the work")

        torch.set_num_threads(2)
        x = torch.ones(1 << 20)
        with pytest.raises(KeyError, match="from the work"):
            interop.with_openmp_asleep(2, work)
        print(x.sum().item() == 1 << 20)
    """
    assert output_of(script, env={"OMP_WAIT_POLICY": "ACTIVE"}).split() == ["True", "True"]
