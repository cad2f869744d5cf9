"""`NeighborSampler`: a graph and its fanouts as a module, which can be scripted and exported."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Generator, Tensor, nn

from gnnpipe.adjacency import Adjacency
from gnnpipe.block import Block
from gnnpipe.graph import Graph
from gnnpipe.kernels.sample.traceable import trace_layers
from gnnpipe.kernels.sample.view import plain_view
from gnnpipe.sampling.arguments import as_fanouts, as_prob, check_flag, check_prob, named, oriented
from gnnpipe.sampling.blocks import sample_blocks
from gnnpipe.scripting.tuples import BlockTuple, dense_block, sample_tuples, scripted_ids
from gnnpipe.sparse import silence_beta_warning
from gnnpipe.tensors.inputs import ArrayLike, as_integers
from gnnpipe.topology import Topology


class NeighborSampler(nn.Module):
    """`sample_blocks` with everything but the seeds bound. The arguments mean the same.

    The graph lives in dense buffers, which share its memory and follow `.to()`. They are saved with
    a scripted or exported model, but left out of `state_dict()`.

    >>> sampler = NeighborSampler(Graph.from_edges([0, 1, 2], [1, 2, 3]), [5, 5])
    >>> [block.src_nodes.tolist() for block in sampler(torch.tensor([3]))]
    [[3, 2, 1], [3, 2]]
    """

    indptr: Tensor
    indices: Tensor
    edge_ids: Tensor | None
    edge_weight: Tensor | None
    prob: Tensor | None

    def __init__(
        self,
        csc: Any,
        fanouts: Sequence[int],
        replace: bool = False,
        prob: ArrayLike | None = None,
        edge_dir: str = "in",
    ) -> None:
        super().__init__()
        silence_beta_warning()  # scripted code makes its sparse tensors itself
        adjacency, topology = oriented(csc, edge_dir)
        self.replace = check_flag(replace, "replace")
        self.fanouts = as_fanouts(fanouts, self.replace)
        # An exported program cannot check what it reads, so all of it is checked here.
        if not isinstance(csc, Adjacency):
            topology.validated("the graph")
        if prob is not None:
            check_prob(prob := as_prob(named(prob, getattr(adjacency, "edata", {}), "prob"), topology))
        self.num_nodes = topology.num_dst
        self.highest_degree = int(topology.indptr.diff().max()) if self.num_nodes else 0
        self._keep("indptr", topology.indptr.detach())
        self._keep("indices", topology.indices.detach())
        self._keep("edge_ids", topology.edge_ids)
        self._keep("edge_weight", adjacency.edge_weight)
        self.prob = prob  # no buffer: `.half()` on a model would round it, and bias the sample
        topology = Topology(self.indptr, self.indices, self.edge_ids, self.num_nodes)
        self._graph = Graph.from_topology(topology, self.edge_weight, edata=getattr(adjacency, "edata", None))

    def _keep(self, name: str, tensor: Tensor | None) -> None:
        if tensor is None:  # torch 2.7 cannot export a buffer that is None
            setattr(self, name, None)
        else:
            self.register_buffer(name, tensor, persistent=False)

    def forward(self, seeds: Tensor) -> list[BlockTuple]:
        """A block per model layer. They have the same field names whether called, scripted or exported."""
        if not torch.jit.is_scripting():
            return cast(list[BlockTuple], self._trace(seeds) if torch.compiler.is_compiling() else self.sample(seeds))
        else:  # noqa: RET505 (TorchScript compiles only this branch)
            seeds = scripted_ids(seeds, "seeds", self.indptr.device, self.num_nodes)
            view = plain_view(self.indptr, self.indices, self.edge_ids, self.num_nodes, True, None)
            return sample_tuples(view, seeds, self.fanouts, self.replace, self._prob_here(), self.edge_weight, None)

    def _prob_here(self) -> Tensor | None:
        prob = self.prob
        return None if prob is None else prob.to(self.indptr.device)

    def sample(self, seeds: ArrayLike, *, generator: Generator | None = None, **options: Any) -> list[Block]:
        """Ordinary blocks, so that a loader takes this in place of fanouts. `options` go to `sample_blocks`."""
        self.prob = self._prob_here()
        bound: dict[str, Any] = {"replace": self.replace, "prob": self.prob, "edge_dir": "in"}
        if repeated := sorted(bound.keys() & options.keys()):
            raise TypeError(f"{repeated[0]} is fixed when the sampler is made; pass it to NeighborSampler(...)")
        blocks: list[Block] = sample_blocks(
            self._current_graph(), seeds, self.fanouts, generator=generator, **bound, **options
        )
        return blocks

    def _current_graph(self) -> Graph:
        """The buffers as a graph. It keeps its indexes until `.to()` replaces them."""
        graph = self._graph
        if graph.topology.indices is not self.indices or graph.edge_weight is not self.edge_weight:
            topology = Topology(self.indptr, self.indices, self.edge_ids, self.num_nodes)
            edata = {key: data.to(self.indices.device) for key, data in graph.edata.items()}
            graph = self._graph = Graph.from_topology(topology, self.edge_weight, edata=edata)
        return graph

    def _trace(self, seeds: Tensor) -> list[Any]:
        if seeds.dim() != 1:
            raise ValueError(f"seeds must be a one-dimensional list of ids, but has shape {list(seeds.shape)}")
        seeds = as_integers(seeds, "seeds", self.indptr.device)
        options = self.fanouts, self.replace, self._prob_here(), self.highest_degree
        layers = trace_layers(self.indptr, self.indices, self.edge_ids, seeds, *options)
        blocks = [dense_block(*layer, self.edge_weight) for layer in layers]
        return blocks if torch.compiler.is_dynamo_compiling() else [_savable(block) for block in blocks]

    def extra_repr(self) -> str:
        return f"num_nodes={self.num_nodes}, fanouts={self.fanouts}, replace={self.replace}"


def _savable(block: BlockTuple) -> OrderedDict[str, Any]:
    """A program that returns a named tuple cannot be saved. This has its attributes, and leaves a program as a dict."""
    fields = OrderedDict(block._asdict())
    del fields["adj"]
    vars(fields).update(fields)
    return fields
