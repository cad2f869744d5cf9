import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--device", help="run only the tests that take a device, on this one: cuda, cpu or sim")


def pytest_configure(config):
    config.addinivalue_line("markers", "real_device: it compiles code, which the simulated device cannot run")
    if config.getoption("device") == "sim":
        from tests.device.simulation import install

        os.environ["GNNPIPE_COMPILE"] = "0"
        install()


def pytest_ignore_collect(collection_path):
    """Doctests would import the helper modules, of which some need an extra or a certain torch."""
    return (collection_path.is_file() and not collection_path.name.startswith("test_")) or None


def pytest_generate_tests(metafunc):
    is_given = any("device" in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize"))
    if "device" in metafunc.fixturenames and not is_given:
        chosen = metafunc.config.getoption("device")
        devices = [chosen] if chosen else ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
        metafunc.parametrize("device", devices, indirect=True, scope="session")


def pytest_collection_modifyitems(config, items):
    if chosen := config.getoption("device"):
        items[:] = [item for item in items if "device" in getattr(item, "fixturenames", ())]
    if chosen == "sim":
        items[:] = [item for item in items if not item.get_closest_marker("real_device")]


@pytest.fixture(scope="session")
def device(request):
    return torch.empty(0, device=request.param).device


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def data_dir():
    if "GNNPIPE_DATA" not in os.environ:
        pytest.skip("set GNNPIPE_DATA to a folder of real graphs")
    return Path(os.environ["GNNPIPE_DATA"])
