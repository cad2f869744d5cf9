import pytest
import torch

from tests.interop.inputs import read_collection, read_edges

collect_ignore = ["pyg_script.py"]  # importing it would run it


@pytest.fixture(params=["generated", "cora", "citeseer", "CollegeMsg", "Slashdot"], scope="session")
def edges(request):
    """(edge_index, num_nodes) of a graph with loops or parallel edges; all but the citation graphs are asymmetric."""
    if request.param == "generated":
        return torch.randint(58, (2, 300), generator=torch.Generator().manual_seed(0)), 60
    return read_edges(request.getfixturevalue("data_dir"), request.param)


@pytest.fixture(
    params=["generated", "MUTAG", "PROTEINS", "NCI1", "IMDB-BINARY", "ogbg_molbace", "ogbg_molesol"], scope="session"
)
def collection(request):
    """A list of (edge_index, x, edge_attr, y), one per graph."""
    folder = None if request.param == "generated" else request.getfixturevalue("data_dir")
    return read_collection(folder, request.param)
