import subprocess
import sys

PROGRAM = """
import sys
from gnnpipe.interop import *
print(sorted({"dgl", "scipy", "torch_geometric", "torch_scatter", "torch_sparse"} & sys.modules.keys()))
sys.modules["torch_geometric"] = None
try:
    from gnnpipe.interop import NeighborLoader
except ImportError as error:
    print(error)
"""


def test_no_extra_is_loaded_before_it_is_needed(pytestconfig):
    command = [sys.executable, "-W", "error", "-c", PROGRAM]
    output = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=True).stdout
    assert output.startswith("[]\n")
    assert "gnnpipe[pyg]" in output
