import pytest
import torch


@pytest.fixture(autouse=True)
def _no_compiled_graphs():
    torch.manual_seed(0)
    yield
    torch.compiler.reset()


def pytest_itemcollected(item):
    item.add_marker("workstation")  # they need the CPU driver, and the installed entry points
