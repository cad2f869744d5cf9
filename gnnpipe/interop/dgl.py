"""DGL's graphs, batches and blocks, in and out. Edges keep their direction and their ids."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

import torch
from torch import Tensor

from gnnpipe.adjacency import check_square
from gnnpipe.batching.graphs import batch, pack_edges
from gnnpipe.block import Block
from gnnpipe.columns import is_dense
from gnnpipe.graph import Graph
from gnnpipe.hetero import HeteroBlock, HeteroGraph
from gnnpipe.interop.parts import Convertible, as_validated, check_pointers, edge_data, graph_of_edges, pack_typed
from gnnpipe.kernels.rows.ragged import pointers
from gnnpipe.tensors.inputs import as_edge_values
from gnnpipe.topology import Topology

if TYPE_CHECKING:
    from dgl import DGLGraph

# DGL's names for the one node type and the one relation of a graph without types.
_NODE, _EDGE = "_N", ("_N", "_E", "_N")


def from_dgl(graph: "DGLGraph | Iterable[DGLGraph]", weight: str | None = None) -> Any:
    """A `DGLGraph` as a `Graph` or `HeteroGraph`, and a `DGLBlock` as a `Block`. Data are shared.

    A batch of several graphs, or a list of graphs, becomes one batch; a list of blocks becomes a list.
    `weight` names the edge data that become the weights. A block leaves its node data behind.
    """
    import dgl

    if not isinstance(graph, dgl.DGLGraph):
        is_list = isinstance(graph, Iterable) and not isinstance(graph, (Tensor, Mapping, str))
        items: list[Any] = list(graph) if is_list else [graph]
        if odd := [type(item).__name__ for item in items if not isinstance(item, dgl.DGLGraph)]:
            raise TypeError(f"graph must be a DGLGraph or a list of them, but is or holds a {odd[0]}")
        converted = [from_dgl(item, weight) for item in items]
        return converted if any(item.is_block for item in items) else batch(converted)
    is_plain = graph.canonical_etypes == [_EDGE] and set(graph.ntypes) == {_NODE}
    edata = {relation: dict(graph.edges[relation].data) for relation in graph.canonical_etypes}
    weights = {relation: data.pop(weight) for relation, data in edata.items() if weight in data}
    if weight is not None and not weights:
        present = sorted({key for data in edata.values() for key in data})
        raise ValueError(f"weight is {weight!r}, but the graph's edge data are {present}")
    listed = graph.formats("coo")  # one that is confined to rows cannot list its edges by id
    edges = {relation: listed.edges(etype=relation, order="eid") for relation in edata}
    for relation, values in weights.items():  # DGL's own layers take [num_edges, 1] too
        flat = values.squeeze(1) if values.dim() == 2 else values
        weights[relation] = as_edge_values(flat, f"edata[{weight!r}]", len(edges[relation][0]), graph.device)
    if graph.is_block:
        if not is_plain:
            raise TypeError(
                "graph is a block with types, which from_dgl lacks; convert the whole graph and sample that"
            )
        src, dst = edges[_EDGE]
        return _block(graph, src, dst, weights.get(_EDGE), edata[_EDGE])
    ndata = {kind: dict(graph.nodes[kind].data) for kind in graph.ntypes}
    if not is_plain:
        whole = HeteroGraph.from_edges(edges, {kind: graph.num_nodes(kind) for kind in ndata}, weights, ndata, edata)
        if graph.batch_size == 1:
            return whole
        return pack_typed(whole, {kind: pointers(graph.batch_num_nodes(kind)) for kind in ndata}, "graph")
    src, dst = edges[_EDGE]
    if graph.batch_size == 1:
        return Graph.from_edges(src, dst, graph.num_nodes(), weights.get(_EDGE), ndata[_NODE], edata[_EDGE])
    node_ptr = pointers(graph.batch_num_nodes())
    check_pointers(node_ptr, graph.num_nodes(), "graph")
    graph_of_edges(torch.stack([src, dst]), node_ptr, node_ptr, "graph")
    return pack_edges(src, dst, node_ptr, weights.get(_EDGE), ndata[_NODE], edata[_EDGE], None)


def _block(graph: "DGLGraph", src: Tensor, dst: Tensor, weight: Tensor | None, edata: dict[str, Tensor]) -> Block:
    import dgl

    def ids(data: Mapping[str, Tensor], key: str, count: int) -> Tensor:
        return data[key].long() if key in data else torch.arange(count, device=src.device)

    src_nodes = ids(graph.srcdata, dgl.NID, graph.num_src_nodes())
    dst_nodes = ids(graph.dstdata, dgl.NID, graph.num_dst_nodes())
    if not src_nodes[: len(dst_nodes)].equal(dst_nodes):
        raise ValueError("graph's sources do not start with its destinations; make it with include_dst_in_src=True")
    rows = Topology.from_edges(src, dst, len(src_nodes), len(dst_nodes))
    edge_ids = rows.by_position(ids(edata, dgl.EID, len(src)))
    weight = None if weight is None else rows.by_position(weight)
    block = Block(rows.indptr.long(), rows.indices.long(), src_nodes, dst_nodes, edge_ids, weight)
    block.edata.update({key: rows.by_position(data) for key, data in edata.items() if key != dgl.EID})
    return block


@overload
def to_dgl(graph: Convertible, weight: str = "weight") -> "DGLGraph": ...
@overload
def to_dgl(graph: Sequence[Convertible], weight: str = "weight") -> "list[DGLGraph]": ...
def to_dgl(graph: Any, weight: str = "weight") -> Any:
    """A graph, batch or sparse tensor as a `DGLGraph`, and a block as a `DGLBlock`, with or without types.

    Node and edge data are shared, and weights become the edge data named by `weight`. DGL has no place for
    `gdata`. Blocks have their ids under `dgl.NID` and `dgl.EID`. A list becomes a list.
    """
    import dgl

    if isinstance(graph, (list, tuple)):
        return [to_dgl(item, weight) for item in graph]
    is_typed = isinstance(graph, (HeteroGraph, HeteroBlock))
    graph = graph if is_typed else as_validated(graph, "graph")
    relations = graph.relations if is_typed else {_EDGE: graph}

    def typed(field: Any, key: Any = _NODE) -> Any:
        return field if is_typed else {key: field}

    if isinstance(graph, (Block, HeteroBlock)):
        # Rows are what DGL's layers read, so it has nothing to convert. Its backward pass needs the ids written out.
        rows = {
            key: ("csc", (part.indptr, part.indices, torch.arange(part.num_edges, device=part.device)))
            for key, part in relations.items()
        }
        made = dgl.create_block(rows, typed(graph.num_src), typed(graph.num_dst), node_count_check=False)
        for views, nodes in ((made.srcnodes, graph.src_nodes), (made.dstnodes, graph.dst_nodes)):
            for kind, of_kind in typed(nodes).items():
                views[kind].data[dgl.NID] = of_kind
    else:
        if not is_typed:
            check_square(graph.topology, "graph")
        pairs = {key: tuple(part.topology.edge_index()) for key, part in relations.items()}
        made = dgl.heterograph(pairs, graph.num_nodes if is_typed else {_NODE: graph.topology.num_dst})
        for kind, data in typed(getattr(graph, "ndata", {})).items():
            made.nodes[kind].data.update(_dense(data, "ndata"))
        if hasattr(graph, "node_ptr"):
            made.set_batch_num_nodes({kind: ptr.diff() for kind, ptr in typed(graph.node_ptr).items()})
            made.set_batch_num_edges({key: ptr.diff() for key, ptr in typed(graph.edge_ptr, _EDGE).items()})
    for key, part in relations.items():
        # As in DGL's own blocks, these ids take the place of any that the graph has kept from a parent.
        ids = {dgl.EID: part.edge_ids} if made.is_block else {}
        made.edges[key].data.update(_dense(edge_data(part, weight, {}), "edata") | ids)
    return made


def _dense(data: Mapping[str, Tensor], name: str) -> dict[str, Tensor]:
    for key, column in data.items():
        if not is_dense(column):
            what = "sparse" if isinstance(column, Tensor) else type(column).__name__
            raise TypeError(
                f"{name}[{key!r}] is {what}, but DGL holds only dense tensors; "
                f"take it out of the graph first, with {name}.pop({key!r})"
            )
    return dict(data)
