import subprocess
import sys

PROGRAM = """
import sys
from gnnpipe.interop import *
print(sorted({"dgl", "scipy", "torch_geometric", "torch_scatter", "torch_sparse"} & sys.modules.keys()), NeighborLoader)
"""


def test_importing_every_name_loads_no_extra(pytestconfig):
    command = [sys.executable, "-W", "error", "-c", PROGRAM]
    output = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=True).stdout
    assert output.startswith("[] <class 'gnnpipe.")
