"""What needs no mpiexec: the optional import, a world of one, and each rank's device."""

from types import SimpleNamespace

import pytest
from support import run_script

import pyneedle as ndl
from pyneedle import _core, backend, nn
from pyneedle.distributed import DataParallel, startup


def last_error(source, **env):
    result = run_script(source, env=env)
    assert result.returncode != 0
    return result.stderr


def test_mpi_is_imported_late_and_its_extra_is_named():
    errors = last_error("""
        import sys
        import pyneedle as ndl, pyneedle.cli
        assert "mpi4py" not in sys.modules and sys.excepthook is sys.__excepthook__
        sys.modules["mpi4py"] = None
        ndl.distributed.DataParallel(ndl.nn.ReLU())
    """)
    assert "ImportError" in errors and 'pip install ".[mpi]"' in errors


@pytest.mark.workstation
def test_mpi4py_without_a_library():
    source = "import pyneedle; pyneedle.distributed.rank()"
    assert "pip install mpich" in last_error(source, MPI4PY_LIBMPI="/absent/libmpi.so")


@pytest.mark.workstation
def test_the_launcher_of_another_mpi():
    source = "import pyneedle; pyneedle.distributed.rank()"
    assert "started 2 processes, but MPI sees 1" in last_error(source, OMPI_COMM_WORLD_SIZE=2)


@pytest.mark.workstation
def test_a_world_of_one():
    result = run_script("""
        import pyneedle as ndl
        from pyneedle import distributed, nn
        assert (distributed.rank(), distributed.size(), distributed.gather(7)) == (0, 1, [7])
        inner = nn.Sequential(nn.Linear(2, 1), nn.Dropout(0.5))
        model = distributed.DataParallel(inner).eval()
        assert not inner.training
        assert list(model.state_dict()) == ["0.weight", "0.bias"]
        assert model.named_parameters() == inner.named_parameters()
        with model.no_sync():
            model(ndl.ones(3, 2)).sum().backward()
        print(model.parameters()[0].grad.tolist())
    """)
    assert result.stdout == "[[3.0], [3.0]]\n", result.stderr


def test_bad_arguments(monkeypatch):
    with pytest.raises(TypeError, match="needs a Module, not list"):
        DataParallel([])
    with pytest.raises(ValueError, match="bucket_bytes"):
        DataParallel(nn.ReLU(), bucket_bytes=0)
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setenv("PYNEEDLE_JOIN_TIMEOUT", "soon")
    with pytest.raises(ValueError, match="PYNEEDLE_JOIN_TIMEOUT must be a number"):
        startup.start_mpi()


@pytest.mark.parametrize(
    ("size", "local_rank"),
    [("PMI_SIZE", "MPI_LOCALRANKID"), ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK")],
)
def test_local_ranks_take_the_gpus_in_turn(monkeypatch, size, local_rank):
    kinds = [("cpu", "opencl")] * 2 + [("gpu", "level_zero")] * 2 + [("gpu", "opencl")]
    found = [
        SimpleNamespace(number=i, kind=kind, backend=driver, missing_code="", start=lambda: None)
        for i, (kind, driver) in enumerate(kinds)
    ]
    monkeypatch.setattr(backend, "devices", lambda: found)
    monkeypatch.setattr(_core, "find_device", lambda name: found[2])
    monkeypatch.delenv("PYNEEDLE_DEVICE", raising=False)
    monkeypatch.setenv(size, "8")
    for rank, expected in enumerate([2, 3, 2]):
        monkeypatch.setenv(local_rank, str(rank))
        assert backend.default_device.__wrapped__().number == expected
        assert (ndl.device("gpu").number, ndl.device("gpu:0").number) == (expected, 2)
    del found[2:]
    monkeypatch.setenv(local_rank, "1")
    assert backend.default_device.__wrapped__().number == 0


@pytest.mark.workstation
def test_a_gathered_array_is_a_copy():
    result = run_script("""
        import numpy as np, pyneedle as ndl
        own = np.zeros(1 << 16)
        ndl.distributed.gather(own)[0] += 1
        print(own.sum())
    """)
    assert result.stdout == "0.0\n", result.stderr
