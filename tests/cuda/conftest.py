"""Each test runs on a simulated GPU, and on a real one if there is one."""

import pytest
import simulated_gpu
from cuda.bindings import runtime


@pytest.fixture(params=["simulated", "real"])
def gpu(request):
    """The simulation, whose `calls` can be counted; or None."""
    if request.param == "simulated":
        yield request.getfixturevalue("simulation")
    else:
        yield request.getfixturevalue("real_gpu")


@pytest.fixture
def simulation():
    with simulated_gpu.installed() as gpu:
        yield gpu
        gpu.check_fences()


@pytest.fixture
def real_gpu():
    if not runtime.cudaGetDeviceCount()[1]:
        pytest.skip("there is no GPU")
    pytest.importorskip("cudnn")
