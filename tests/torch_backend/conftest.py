import pytest
import torch


@pytest.fixture(autouse=True)
def _no_compiled_graphs():
    torch.manual_seed(0)
    yield
    torch.compiler.reset()
