"""Other libraries' objects, in and out. A library is imported when a call needs it, never before."""

from importlib import import_module
from typing import TYPE_CHECKING

from gnnpipe.interop.dgl import from_dgl, to_dgl
from gnnpipe.interop.pyg.from_pyg import from_pyg
from gnnpipe.interop.pyg.to_pyg import to_pyg
from gnnpipe.interop.scipy import from_scipy, to_scipy
from gnnpipe.interop.torch_sparse import to_torch_sparse

__all__ = [
    "from_dgl",
    "from_pyg",
    "from_scipy",
    "to_dgl",
    "to_pyg",
    "to_scipy",
    "to_torch_sparse",
]

if TYPE_CHECKING:
    from gnnpipe.interop.pyg.loaders import LinkNeighborLoader as LinkNeighborLoader
    from gnnpipe.interop.pyg.loaders import NeighborLoader as NeighborLoader
    from gnnpipe.interop.pyg.sampler import NeighborSampler as NeighborSampler
else:

    def __getattr__(name: str) -> type:
        if name not in ("LinkNeighborLoader", "NeighborLoader", "NeighborSampler"):
            raise AttributeError(f"module 'gnnpipe.interop' has no attribute {name!r}")
        try:
            import_module("torch_geometric")
        except ModuleNotFoundError as error:
            raise ImportError(f"{name} extends PyG's class; install PyG with pip install 'gnnpipe[pyg]'") from error
        return getattr(import_module("gnnpipe.interop.pyg.loaders"), name)
