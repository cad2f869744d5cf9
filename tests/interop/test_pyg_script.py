"""A PyG script trains without pyg-lib and torch-sparse once its import line is changed."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.interop.inputs import peer

peer("torch_geometric")

SCRIPT = Path(__file__).with_name("pyg_script.py").read_text()
CHANGED = SCRIPT.replace("from torch_geometric.loader import", "from gnnpipe.interop import")
# Where PyG's compiled back ends are installed, this makes importing them fail.
WITHOUT_BACK_ENDS = "import sys; sys.modules.update(pyg_lib=None, torch_sparse=None, torch_scatter=None)\n"


@pytest.fixture(params=["generated", "cora"])
def task(request, tmp_path):
    if request.param == "cora":
        return request.getfixturevalue("data_dir") / "planetoid/cora.npz"
    # A node's own features tell its class about half the time. Its neighbours are of the same class.
    rng = np.random.default_rng(0)
    y, dst = np.arange(900) % 3, rng.integers(900, size=9000)
    src = rng.integers(300, size=9000) * 3 + y[dst]
    x = np.eye(3)[y] + rng.normal(0, 2, (900, 3))
    split = {"train_idx": np.arange(200), "test_idx": np.arange(200, 900)}
    np.savez(tmp_path / "task.npz", x=x, y=y, edge_index=np.stack([src, dst]), **split)
    return tmp_path / "task.npz"


def test_the_script_trains_with_our_import_line(task, pytestconfig):
    command = [sys.executable, "-c", WITHOUT_BACK_ENDS + CHANGED, task]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) > 0.73
