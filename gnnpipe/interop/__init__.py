"""Other libraries' objects, in and out. A library is imported when a call needs it, never before."""

from gnnpipe.interop.dgl import from_dgl, to_dgl
from gnnpipe.interop.pyg.convert import from_pyg, to_pyg
from gnnpipe.interop.pyg.link_loader import LinkNeighborLoader
from gnnpipe.interop.pyg.node_loader import NeighborLoader
from gnnpipe.interop.scipy import from_scipy, to_scipy
from gnnpipe.interop.torch_sparse import to_torch_sparse

__all__ = [
    "LinkNeighborLoader",
    "NeighborLoader",
    "from_dgl",
    "from_pyg",
    "from_scipy",
    "to_dgl",
    "to_pyg",
    "to_scipy",
    "to_torch_sparse",
]
