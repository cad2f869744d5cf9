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


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"], scope="session")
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
