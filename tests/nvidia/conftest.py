import pytest
from nvidia_support import Mock

import pyneedle as ndl


@pytest.fixture(scope="session")
def mock():
    assert "Mock" in ndl.default_device().name, "run these tests with `make test-nvidia`"
    return Mock()


@pytest.fixture(autouse=True)
def _no_rule_of_the_driver_is_broken(mock):
    before = mock.report()["violations"]
    yield
    mock.fail()
    assert mock.report()["violations"] == before
