"""A subgraph's share of PyG's data: what its loaders' `filter_fn` gives, in reused memory and with fewer copies."""

import copy
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader.utils import index_select

from gnnpipe.adjacency import Adjacency
from gnnpipe.columns import take_rows
from gnnpipe.interop.pyg.requests import Attributes
from gnnpipe.interop.pyg.stores import EdgeKey, NodeKey, stores_of
from gnnpipe.interop.pyg.subgraphs import Subgraph
from gnnpipe.interop.torch_sparse import to_torch_sparse
from gnnpipe.tensors.buffers import Buffers
from gnnpipe.topology import Topology


class Assembler:
    def __init__(self) -> None:
        self._buffers: defaultdict[tuple[NodeKey | EdgeKey, str], Buffers] = defaultdict(Buffers)

    def __call__(
        self, data: Data | HeteroData, found: Subgraph, attributes: Attributes, adj_values: dict[EdgeKey, Tensor | None]
    ) -> Data | HeteroData:
        """A copy of `data` cut down to the subgraph."""
        batch = copy.copy(data)
        node_stores, edge_stores = stores_of(data, "data")
        node_parts, edge_parts = stores_of(batch, "data")

        def select(owner: NodeKey | EdgeKey, store: Any, key: str, ids: Tensor) -> Any:
            value = store[key]
            dim = data.__cat_dim__(key, value, store)
            if not isinstance(value, Tensor):
                return index_select(value, ids, dim)
            ids = ids.to(value.device)
            if dim == 0 and value.layout == torch.strided:
                return self._buffers[owner, key].gather(value, ids)
            return take_rows(value, ids) if dim == 0 and value.is_sparse_csr else value.index_select(dim, ids)

        for kind, nodes in found.nodes.items():
            store, part = node_stores[kind], node_parts[kind]
            for key in store:
                if key == "num_nodes":
                    part[key] = nodes.shape[0]
                elif store.is_node_attr(key):
                    part[key] = select(kind, store, key, nodes)
            if "n_id" not in store:
                part["n_id"] = nodes
            part["batch"] = found.batch.get(kind)  # None removes an attribute
            part["num_sampled_nodes"] = found.nodes_per_hop.get(kind)
        for relation, edge_index in found.edge_index.items():
            store, part, ids = edge_stores[relation], edge_parts[relation], found.edge_ids[relation]
            for key in store:
                if key == "edge_index":
                    part[key] = edge_index.to(store[key].device)
                elif key == "adj_t":
                    part[key] = _adj_t(found, relation, adj_values[relation], store[key])
                elif store.is_edge_attr(key):
                    part[key] = None if ids is None else select(relation, store, key, ids)
            if "e_id" not in store:
                part["e_id"] = ids
            part["num_sampled_edges"] = found.edges_per_hop.get(relation)
        for owner, values in attributes.items():
            part = (
                node_parts[owner] if owner in node_parts else edge_parts[owner] if owner in edge_parts else batch[owner]
            )
            for key, value in values.items():
                part[key] = value
        return batch


def _adj_t(found: Subgraph, relation: EdgeKey, values: Tensor | None, like: Any) -> Any:
    sizes, ids = (len(found.nodes[relation[0]]), len(found.nodes[relation[2]])), found.edge_ids[relation]
    values = None if values is None or ids is None else values.index_select(0, ids.to(values.device))
    src, dst = found.edge_index[relation]
    edges = Adjacency(Topology.from_edges(src, dst, *sizes), values)
    return edges.to(like.device).adj if isinstance(like, Tensor) else to_torch_sparse(edges.to(like.device()))
