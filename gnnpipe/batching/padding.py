"""Gives a batch shapes that do not depend on its graphs."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gnnpipe.batching.graphs import Batch
from gnnpipe.columns import Column, blank_rows, join_rows
from gnnpipe.tensors.inputs import as_int, as_tensor, check_rows
from gnnpipe.topology import Topology


def pad_rows(graphs: Batch, x: Tensor, length: int | None = None, fill: float = 0) -> tuple[Tensor, Tensor]:
    """`x`, which has a row per node, as [num_graphs, length, ...], and the mask of the places that hold a node.

    `length` defaults to the size of the largest graph, and the other places hold `fill`. `dense[mask]` is `x` again.

    >>> from gnnpipe import Graph, batch
    >>> dense, mask = pad_rows(batch([Graph.from_edges([0], [0]), Graph.from_edges([0], [1])]), torch.tensor([7, 8, 9]))
    >>> dense.tolist(), mask.tolist()
    ([[7, 0], [8, 9]], [[True, False], [True, True]])
    """
    _check_batch(graphs)
    x = as_tensor(x, "x", graphs.device)
    check_rows(x, "x", graphs.num_nodes, "nodes")
    starts, count, device = graphs.node_ptr, len(graphs), x.device
    sizes, owner = starts.diff(), graphs.graph_index
    if length is None or not torch.compiler.is_compiling():
        largest = int(sizes.max()) if count else 0
        length = largest if length is None else as_int(length, "length")
        if length < largest:
            raise ValueError(f"length is {length}, but graph {int(sizes.argmax())} has {largest} nodes")
    place = torch.arange(x.shape[0], device=device).sub_(starts.index_select(0, owner))
    shape, mask = (count, length, *x.shape[1:]), torch.arange(length, device=device) < sizes.unsqueeze(1)
    if torch.compiler.is_compiling():  # with two indices, a graph that is too long fails the check of the second
        return x.new_full(shape, fill).index_put((owner, place), x), mask
    # Flat from the start: a write into a view would cost a copy of the whole gradient.
    flat = x.new_full((count * length, *x.shape[1:]), fill)
    return flat.index_copy_(0, place.add_(owner, alpha=length), x).view(shape), mask


def pad(graphs: Batch, *, num_nodes: int, num_edges: int, num_graphs: int) -> Batch:
    """The batch with exactly these counts, so that a compiled model meets one set of shapes.

    Its graphs come first and keep their ids. One more graph holds the added nodes, with the added edges as self
    loops, and the graphs after that are empty. So leave room for one more graph and one more node than any batch has.
    Added data and weights are zeros or empty, and "is_real" in `ndata`, `edata` and `gdata` is False there.

    >>> from gnnpipe import Graph, batch
    >>> padded = pad(batch([Graph.from_edges([0], [1])]), num_nodes=4, num_edges=3, num_graphs=3)
    >>> padded.edge_index.tolist(), padded.graph_index.tolist(), padded.gdata["is_real"].tolist()
    ([[0, 2, 3], [1, 2, 3]], [0, 0, 1, 1], [True, False, False])
    """
    _check_batch(graphs)
    edges = _room(num_edges, "edges", graphs.num_edges, False)
    nodes = _room(num_nodes, "nodes", graphs.num_nodes, edges > 0)
    extra = _room(num_graphs, "graphs", graphs.num_graphs, nodes > 0)
    real, device, weight = graphs.topology, graphs.device, graphs.edge_weight
    # The loops are dealt out evenly, as one node with all of them could overflow in half precision.
    share = max(1, -(-edges // max(nodes, 1)))
    ends = torch.arange(1, nodes + 1, device=device).mul_(share).clamp_max_(edges).add_(real.num_edges)
    loops = torch.arange(real.num_dst, real.num_dst + nodes, device=device).repeat_interleave(share)[:edges]
    # Always int64 and always with edge ids: a change of either would be a reason to compile again.
    edge_ids = torch.arange(0 if real.edge_ids is None else real.num_edges, real.num_edges + edges, device=device)
    if real.edge_ids is not None:
        edge_ids = torch.cat([real.edge_ids, edge_ids])
    topology = Topology(
        torch.cat([real.indptr, ends]), torch.cat([real.indices, loops]), edge_ids, real.num_dst + nodes
    )
    return Batch(
        topology,
        None if weight is None else join_rows([weight, blank_rows(weight, edges)]),
        torch.constant_pad_nd(graphs.node_ptr, [0, extra], topology.num_dst),
        torch.constant_pad_nd(graphs.edge_ptr, [0, extra], topology.num_edges),
        _padded_data(graphs.ndata, "ndata", real.num_dst, nodes, device),
        _padded_data(graphs.edata, "edata", real.num_edges, edges, device),
        _padded_data(graphs.gdata, "gdata", graphs.num_graphs, extra, device),
    )


def _check_batch(graphs: Batch) -> None:
    if not isinstance(graphs, Batch):
        raise TypeError(
            f"graphs must be a Batch of graphs with one type of node, not a {type(graphs).__name__}; "
            "gnnpipe.batch makes one from a list of Graphs"
        )


def _room(wanted: int, what: str, count: int, needs_one: bool) -> int:
    room = as_int(wanted, f"num_{what}") - count
    if room < needs_one:
        raise ValueError(
            f"num_{what} is {wanted}, but the batch has {count} {what}"
            f"{', and needs one more to hold the padding' if needs_one else ''}; raise it, or make smaller batches"
        )
    return room


def _padded_data(data: Mapping[str, Column], name: str, rows: int, room: int, device: torch.device) -> dict[str, Any]:
    is_real = data["is_real"] if "is_real" in data else torch.ones(rows, dtype=torch.bool, device=device)
    if getattr(is_real, "dtype", None) != torch.bool:
        raise ValueError(f"{name}['is_real'] is where pad keeps its mask, but holds other data; rename those")
    return {key: join_rows([column, blank_rows(column, room)]) for key, column in {**data, "is_real": is_real}.items()}
