"""One sampled layer, before and after compaction."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.topology import Topology


class Neighbors(NamedTuple):
    """Sampled edges, not compacted. Edge `i` goes from node `src[i]` to `seeds[row[i]]`."""

    src: Tensor  # [num_edges] int64, global ids
    row: Tensor  # [num_edges] int64
    edge_ids: Tensor  # [num_edges] int64
    weight: Tensor  # [num_edges]


class Block(Adjacency):
    """The edges of one model layer, from `src_nodes` to `dst_nodes`, in local ids.

    `edge_index`, `edge_ids`, `weight` and `edata` are all in the order of `adj`'s entries.
    """

    def __init__(
        self,
        indptr: Tensor,  # [num_dst + 1] int64
        indices: Tensor,  # [num_edges] int64, into src_nodes, sorted within each row
        src_nodes: Tensor,  # [num_src] int64, global ids
        dst_nodes: Tensor,  # [num_dst] int64, global ids
        edge_ids: Tensor,  # [num_edges] int64
        weight: Tensor | None = None,  # [num_edges]
        graph_edata: Mapping[str, Tensor] | None = None,  # the whole graph's, gathered on first use
    ) -> None:
        self.topology = Topology(indptr, indices, None, src_nodes.shape[0])
        self._weight = weight
        self.src_nodes = src_nodes
        self.dst_nodes = dst_nodes
        self.edge_ids = edge_ids
        self._edata: dict[str, Tensor] = {}
        self._ungathered = dict(graph_edata) if graph_edata else {}
        # Whether a gradient flows must not depend on who happens to read it first.
        if graph_edata and any(data.requires_grad for data in graph_edata.values()):
            self._gather()

    @property
    def indptr(self) -> Tensor:
        return self.topology.indptr

    @property
    def indices(self) -> Tensor:
        return self.topology.indices

    @property
    def edata(self) -> dict[str, Tensor]:
        """The graph's edge data for this block's edges."""
        if self._ungathered:
            if torch.compiler.is_compiling():
                return {key: data.index_select(0, self.edge_ids) for key, data in self._ungathered.items()}
            with torch.inference_mode(self.edge_ids.is_inference()):
                self._gather()
        return self._edata

    def _gather(self) -> None:
        self._edata.update({key: data.index_select(0, self.edge_ids) for key, data in self._ungathered.items()})
        self._ungathered = {}

    def __getstate__(self) -> dict[str, Any]:
        # A block that travels takes its own rows along, not the whole graph's.
        edata = dict(self.edata)
        return {**super().__getstate__(), "_edata": edata}

    def __repr__(self) -> str:
        return f"Block(num_dst={self.num_dst}, num_src={self.num_src}, num_edges={self.num_edges})"
