import brian2 as b2
import pytest

from neurochip.engine import numpy_target


@pytest.fixture(autouse=True)
def _default_brian2_settings():
    b2.defaultclock.dt = 0.1 * b2.ms
    with numpy_target():
        yield


@pytest.fixture(params=["numba", "brian2"])
def kind(request):
    return request.param


@pytest.fixture
def device():
    b2.set_device("neurochip")
    yield b2.get_device()
    b2.set_device("runtime")
