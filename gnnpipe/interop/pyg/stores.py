"""Reads the edges of PyG's `Data` and `HeteroData`, which keep their attributes in a store per type."""

import copy
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch import Tensor

from gnnpipe.interop.parts import as_validated
from gnnpipe.tensors.inputs import as_integers

if TYPE_CHECKING:
    from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData

PygGraph: TypeAlias = "Data | HeteroData | tuple[FeatureStore, GraphStore]"
NodeKey = str | None
EdgeKey = tuple[NodeKey, ...]

# A `Data` has one store, for both its nodes and its edges. Its node type is None.
PLAIN: EdgeKey = (None, None, None)


def in_memory(data: PygGraph) -> "Data | HeteroData":
    """`data` itself; of a pair of stores, what sampling needs: the counts of nodes, and the edges."""
    from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData, remote_backend_utils

    if not isinstance(data, (tuple, list)):
        return data
    if len(data) != 2 or not isinstance(data[0], FeatureStore) or not isinstance(data[1], GraphStore):
        raise TypeError("data must be PyG's Data or HeteroData, or a pair of its FeatureStore and GraphStore")
    features, edges = data
    src, dst, _ = edges.coo()
    if isinstance(src, Tensor):
        size = edges.get_all_edge_attrs()[0].size
        whole = Data(edge_index=torch.stack([src, dst]), num_nodes=None if size is None else max(size))
    else:
        whole = HeteroData()
        kinds = [each.group_name for each in features.get_all_tensor_attrs() if isinstance(each.group_name, str)]
        for kind in [*kinds, *(kind for relation in src for kind in relation[::2])]:
            whole[kind].num_nodes = remote_backend_utils.num_nodes(features, edges, kind)
        for relation in src:
            whole[relation].edge_index = torch.stack([src[relation], dst[relation]])
    return whole


def fetch_whole(features: "FeatureStore", name: str, into: "Data | HeteroData") -> None:
    """Copies the attribute `name` of every type that has it."""
    for attribute in map(copy.copy, features.get_all_tensor_attrs()):
        if attribute.attr_name == name:
            attribute.index = None
            store = into[attribute.group_name] if hasattr(into, "node_types") else into
            store[name] = features.get_tensor(attribute)


def stores_of(data: object, name: str) -> tuple[dict[NodeKey, Any], dict[EdgeKey, Any]]:
    """The stores of nodes by type, and of edges by relation."""
    from torch_geometric.data import Data, HeteroData

    if isinstance(data, Data):
        return {None: data.node_stores[0]}, {PLAIN: data.edge_stores[0]}
    if isinstance(data, HeteroData):
        return dict(data.node_items()), dict(data.edge_items())
    raise TypeError(f"{name} must be PyG's Data or HeteroData, not a {type(data).__name__}")


def label(name: str, key: NodeKey | EdgeKey) -> str:
    """What a user calls the store of a node type or relation."""
    return name if key in (None, PLAIN) else f"{name}[{key!r}]"


def count_nodes(node_stores: dict[NodeKey, Any], edge_stores: dict[EdgeKey, Any], name: str) -> dict[NodeKey, int]:
    """By type, as PyG counts them."""
    counts = {kind: store.num_nodes for kind, store in node_stores.items()}
    for kind in [*counts, *(relation[end] for relation in edge_stores for end in (0, 2))]:
        if counts.get(kind) is None:
            raise ValueError(f"{label(name, kind)} does not tell how many nodes it has; set its num_nodes")
    return {kind: int(count) for kind, count in counts.items()}


def read_edges(store: Any, name: str) -> tuple[Tensor, Tensor | None]:
    """[2, num_edges] (src, dst), not checked for range, and the values if they come from a weighted `adj_t`."""
    listed = as_edge_index(store["edge_index"], f"{name}.edge_index") if "edge_index" in store else None
    if "adj_t" in store:
        pairs, values = _read_adj_t(store["adj_t"], f"{name}.adj_t")
        if listed is not None and not listed.to(pairs).equal(pairs):
            raise ValueError(f"{name} has an edge_index and an adj_t that differ in their edges or order; delete one")
        return pairs, values
    if listed is not None:
        return listed, None
    if "adj" in store:
        raise ValueError(f"{name} has its edges in adj; give it an edge_index, or the transposed matrix as adj_t")
    return torch.empty(2, 0, dtype=torch.int64, device=next(map(_device, store.values()), None)), None


def _read_adj_t(adj_t: Any, name: str) -> tuple[Tensor, Tensor | None]:
    """PyG's is [dst, src] in every layout. The edges keep the order of its entries, which its edge data have."""
    layout = adj_t.layout if isinstance(adj_t, Tensor) else torch.sparse_csr
    if layout == torch.sparse_coo and not adj_t.is_coalesced():
        raise ValueError(
            f"{name} is not coalesced, and reading it would reorder its edges and merge parallel ones; "
            "give an edge_index instead, or call .coalesce() if no edge data depend on the order"
        )
    edges = as_validated(adj_t if layout in (torch.sparse_csr, torch.sparse_csc) else adj_t.to_sparse_csr(), name)
    return edges.edge_index.flip(0) if layout == torch.sparse_csc else edges.edge_index, edges.edge_weight


def as_edge_index(value: object, name: str) -> Tensor:
    """[2, num_edges], as a plain tensor."""
    pairs = as_integers(value.as_tensor() if hasattr(value, "as_tensor") else value, name)  # PyG's EdgeIndex
    if pairs.dim() != 2 or pairs.shape[0] != 2:
        raise ValueError(
            f"{name} must have the shape [2, num_edges], not {list(pairs.shape)}; transpose a list of pairs"
        )
    return pairs


def _device(value: object) -> torch.device | None:
    return value.device if isinstance(value, Tensor) else None
