"""One sampled layer, before and after compaction."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.casting import Castable
from gnnpipe.columns import Column, take_rows
from gnnpipe.draw import Draw
from gnnpipe.fields import Fields
from gnnpipe.record import structure
from gnnpipe.tensors.inputs import ArrayLike, as_edge_values
from gnnpipe.tensors.lazy import derived
from gnnpipe.tensors.writes import write_count
from gnnpipe.topology import Topology

AnyBlock = TypeVar("AnyBlock", bound="Block")


class Neighbors(NamedTuple):
    """Sampled edges, not compacted. Edge `i` goes from node `src[i]` to `seeds[row[i]]`."""

    src: Tensor  # [num_edges] int64, global ids
    row: Tensor  # [num_edges] int64
    edge_ids: Tensor  # [num_edges] int64
    weight: Tensor  # [num_edges]


class Block(Adjacency, Castable):
    """The edges of one model layer, from `src_nodes` to `dst_nodes`, in local ids.

    `edge_index`, `edge_ids`, `weight` and `edata` are all in the order of `adj`'s entries. A sampler's block sorts
    its rows when one of those is first read. `aggregate` reads none of them. Parallel edges, and repeats under
    `replace`, stay separate entries.

    Attributes:
        src_nodes: [num_src] int64: ids in the graph. The destinations come first, and the rest in no promised order.
        dst_nodes: [num_dst] int64: ids in the graph.

    >>> from gnnpipe import Graph, sample_blocks
    >>> (block,) = sample_blocks(Graph.from_edges([5, 7], [7, 9]), [9], [-1])
    >>> block.src_nodes.tolist(), block.dst_nodes.tolist(), block.edge_index.tolist(), block.edge_ids.tolist()
    ([9, 7], [9], [[1], [0]], [1])
    """

    _draw: Draw | None = None  # None if the rows came sorted
    _degrees: Tensor | None = None
    _handed_out: tuple[tuple[Tensor, int], ...] = ()  # what was made from the draw, with its count of writes then
    _writes_seen = 0  # to those, when loans were last settled
    _has_own_weight = False  # `_weight` has been read or set, and so rules over the draw's

    def __init__(
        self,
        indptr: Tensor,  # [num_dst + 1] int64
        indices: Tensor,  # [num_edges] int64, into src_nodes, sorted within each row
        src_nodes: Tensor,  # [num_src] int64, global ids
        dst_nodes: Tensor,  # [num_dst] int64, global ids
        edge_ids: Tensor,  # [num_edges] int64
        weight: Tensor | None = None,  # [num_edges]
        graph_edata: Mapping[str, Column] | None = None,  # the whole graph's, gathered on first use
    ) -> None:
        self._rows = Topology(indptr, indices, None, src_nodes.shape[0])
        self._given_ids, self._own_weight = edge_ids, weight
        self.src_nodes, self.dst_nodes = src_nodes, dst_nodes
        self._edata: dict[str, Column] = {}
        self._ungathered: dict[str, Column] = {}
        if graph_edata:
            self._take_edata(graph_edata)

    @classmethod
    def drawn(
        cls: type[AnyBlock],
        draw: Draw,
        src_nodes: Tensor,
        dst_nodes: Tensor,
        degrees: Tensor | None,
        graph_edata: Mapping[str, Column] | None,
    ) -> AnyBlock:
        rows = draw.topology
        block = cls(rows.indptr, rows.indices, src_nodes, dst_nodes, rows.indices)
        block._draw, block._degrees = draw, degrees
        if graph_edata:
            block._take_edata(graph_edata)
        return block

    def _take_edata(self, graph_edata: Mapping[str, Column]) -> None:
        self._ungathered = dict(graph_edata)
        # Whether a gradient flows must not depend on who happens to read it first.
        if any(data.requires_grad for data in graph_edata.values()):
            self._edata, self._ungathered = self._gather(), {}

    @property
    def num_src(self) -> int:
        """The number of `src_nodes`."""
        return self._rows.num_src

    @property
    def num_dst(self) -> int:
        """The number of `dst_nodes`."""
        return self._rows.num_dst

    @property
    def num_edges(self) -> int:
        """The number of edges that were sampled."""
        return self._rows.num_edges

    @property
    def device(self) -> torch.device:
        return self._rows.indices.device

    @property
    def degrees(self) -> Tensor | None:
        """[num_dst] int64: how many edges each destination had to draw from.

        None unless all were equally likely, so under `prob` or `recent`.
        """
        return None if self._degrees is None else self._degrees[: self.num_dst].to(torch.int64, copy=True)

    @degrees.setter
    def degrees(self, degrees: Tensor | None) -> None:
        self._degrees = degrees

    # Each lazy field has a property in front, as torch 2.3 compiles no other descriptor.

    @property
    def indptr(self) -> Tensor:
        """[num_dst + 1] int64: destination `i` has the edges from `indptr[i]` up to `indptr[i + 1]`."""
        if self._draw is None:
            return self._rows.indptr
        return self._widen() if torch.compiler.is_compiling() else self._wide_indptr

    @property
    def indices(self) -> Tensor:
        """[num_edges] int64, into `src_nodes`, sorted within each row."""
        return self.topology.indices

    @property
    def topology(self) -> Topology:  # type: ignore[override]
        if self._draw is None:
            return self._rows
        return self._sort() if torch.compiler.is_compiling() else self._sorted

    @structure
    def edge_index(self) -> Tensor:
        """[2, num_edges] int64: local sources above local destinations."""
        return self.topology.edge_index() if self._draw is None or self._count_writes() else self._draw.sorted_edges()

    @property
    def edge_ids(self) -> Tensor:
        """[num_edges] int64: ids in the graph."""
        if self._draw is None:
            return self._given_ids
        return self._look_up() if torch.compiler.is_compiling() else self._sorted_ids

    @edge_ids.setter
    def edge_ids(self, edge_ids: ArrayLike) -> None:
        ids = as_edge_values(edge_ids, "edge_ids", self.num_edges, self.device)
        self._edata, self._ungathered = self.edata, {}
        self._rows, self._weight, self._given_ids, self._draw = self.topology, self._weight, ids, None

    @property
    def edata(self) -> dict[str, Column]:
        """The graph's edge data for this block's edges, gathered on first use."""
        if not self._ungathered:
            return self._edata
        return self._gather() if torch.compiler.is_compiling() else self._gathered

    @property
    def _weight(self) -> Tensor | None:
        if self._has_own_weight or self._draw is None:
            return self._own_weight
        if self._draw._weight is None:
            return None
        return self._sort_weights() if torch.compiler.is_compiling() else self._sorted_weights

    @_weight.setter
    def _weight(self, weight: Tensor | None) -> None:
        self._own_weight, self._has_own_weight = weight, True

    def _widen(self) -> Tensor:
        return self._hand_out(self._rows.indptr.to(torch.int64, copy=True))

    def _sort(self) -> Topology:
        if self._draw is None:  # a loader's threads ask for what the loop read from other blocks
            return self._rows
        return Topology(self.indptr, self._hand_out(self._draw.sorted_columns()), None, self.num_src)

    def _look_up(self) -> Tensor:
        return self._given_ids if self._draw is None else self._hand_out(self._draw.sorted_ids())

    def _sort_weights(self) -> Tensor | None:
        if self._draw is None or self._draw._weight is None or self._has_own_weight:
            return self._own_weight
        with torch.enable_grad():  # the graph's were gathered in the mode of the call, not that of the first reader
            weight = self._draw._weight.index_select(0, self._draw.order())
        if not torch.compiler.is_compiling():
            self._weight = weight
        return weight

    def _gather(self) -> dict[str, Column]:
        draw, ids = self._draw, self.edge_ids
        if draw is not None and self._count_writes():
            ids = draw.sorted_ids()
        return {**{key: take_rows(data, ids) for key, data in self._ungathered.items()}, **self._edata}

    _wide_indptr, _sorted, _sorted_ids = derived(_widen), derived(_sort), derived(_look_up)
    _sorted_weights, _gathered = derived(_sort_weights), derived(_gather)

    def _hand_out(self, tensor: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():
            self._handed_out += ((tensor, write_count(tensor)),)
        return tensor

    def _count_writes(self) -> int:
        if not self._handed_out or torch.compiler.is_compiling():
            return 0
        return sum([write_count(tensor) - count for tensor, count in self._handed_out])

    def _settle(self) -> None:
        super()._settle()
        if (writes := self._count_writes()) > self._writes_seen:
            self._writes_seen = writes
            self._recall("edge_index")
            self._recall("adj")

    def in_any_order(self) -> Adjacency:
        """Always the order drawn, so that a sum does not depend on what has been read. A write overrules that."""
        draw = self._draw
        if draw is None or self._count_writes():
            return self
        if self._loans is None and not self._has_own_weight:
            return draw
        weight = self.edge_weight
        if weight is None:
            return draw if draw._weight is None else Adjacency(draw.topology, None)
        return Adjacency(draw.topology, torch.empty_like(weight).index_copy(0, draw.order().long(), weight))

    def __getstate__(self) -> dict[str, Any]:
        # A block that travels takes its own rows of edge data along, not the whole graph's.
        edges, draw = self.in_any_order(), self._draw
        state = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        state |= {"topology": edges.topology, "edge_weight": edges.edge_weight, "_edata": self._own_edata()}
        if draw is None or edges is self:
            return state | {"edge_ids": self.edge_ids, "degrees": self._degrees}
        return state | {"drawn_ids": draw.drawn_ids(), "degrees": self._degrees}

    def _own_edata(self) -> Mapping[str, Column]:
        """`Fields` knows how sparse data travel."""
        return Fields("edata", self.num_edges, self.device, cast(Any, self.edata)) if self.edata else {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        rows, weight = state.pop("topology"), state.pop("edge_weight")
        self._rows, self._degrees, self._ungathered = rows, state.pop("degrees", None), {}
        if "drawn_ids" in state:
            self._draw = Draw(rows.indptr, rows.indices, rows.num_src, state.pop("drawn_ids"), None)
            self._draw._weight = weight
        else:
            self._given_ids, self._weight = state.pop("edge_ids"), weight
        vars(self).update(state)

    def __repr__(self) -> str:
        return f"Block(num_dst={self.num_dst}, num_src={self.num_src}, num_edges={self.num_edges})"
