"""A graph with one type of node, or a sparse tensor, as the engine samples it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from gnnpipe.block import Block
from gnnpipe.draw import Draw, Parts
from gnnpipe.kernels.compiler import compiled_without_grad
from gnnpipe.kernels.pick.rules import Rule
from gnnpipe.kernels.pick.weighted import Weights
from gnnpipe.kernels.rows.ragged import pointers_by_part
from gnnpipe.kernels.sample.layers import Layer, Rules
from gnnpipe.kernels.sample.view import Frontier
from gnnpipe.sampling.arguments import Options, as_fanouts, as_prob, check_prob, named, oriented, whole_topology
from gnnpipe.sampling.prepared import Prepared
from gnnpipe.sampling.temporal import TemporalBlock
from gnnpipe.sampling.timeline import Past, Timed
from gnnpipe.tensors.inputs import as_ids, check_range
from gnnpipe.tensors.memory import split_copies


class Plain(Prepared[Block]):
    """With `batches`, the seeds are that many int64 in range for each of several batches, which never meet."""

    def __init__(
        self, graph: object, seeds: object, options: Options, batches: list[int] | None = None, name: str = "seeds"
    ) -> None:
        self.graph, topology = oriented(graph, options.edge_dir)
        is_timed = options.seed_time is not None
        if is_timed and options.edge_dir == "in":
            topology = whole_topology(graph)
        self.edata: Mapping[str, Tensor] = getattr(self.graph, "edata", {})
        self.topology, self._name = topology, name
        self.seeds = self._nodes = as_ids(seeds, name, topology.indices.device, mask_of=topology.num_dst)
        self.sizes = batches or [self.seeds.shape[0]]
        if is_timed:
            check_range(self.seeds, name, topology.num_dst)
        is_checked = self.graph is graph or topology is not self.graph.topology
        self._prepare(topology, is_checked, None, options, len(batches or ()))
        if batches:
            batch = torch.repeat_interleave(torch.tensor(batches, device=self.seeds.device), output_size=sum(batches))
            self.seeds = torch.add(self.seeds, batch, alpha=1 << self.view.node_bits)
        self.weights = None
        if options.prob is not None:
            self.weights = Weights(as_prob(named(options.prob, self.edata, "prob"), topology), self.view.edge_ids, 0)

    def rules(self, fanouts: object) -> list[Rules]:
        replace, recent = self.replace, bool(self.options.recent)
        return [([Rule(fanout, replace, recent, self.weights)], [0]) for fanout in as_fanouts(fanouts, replace)]

    def wrap(self, layers: Sequence[Layer], frontiers: Sequence[Frontier]) -> list[Block]:
        blocks = []
        for i, (indptr, positions, columns, degrees, *_) in enumerate(layers):
            (_, src, src_seed, (num_src,)), (_, dst, dst_seed, _) = frontiers[i : i + 2]
            block = self._block(Draw(indptr, columns, num_src, positions, self.view.edge_ids), src, dst, degrees)
            if self.past is not None:
                vars(block).update(src_seed=src_seed, dst_seed=dst_seed)
            blocks.append(block)
        return blocks

    def wrap_batches(self, layers: Sequence[Layer], frontiers: Sequence[Frontier]) -> Iterator[list[Block]]:
        """`wrap` for each batch, which reads the graph's weights and data when it is taken."""
        nodes = [split_copies(each[1], each[3]) for each in frontiers]
        parts = [self._split(layer, frontier[3]) for layer, frontier in zip(layers, frontiers, strict=False)]
        for b in range(len(self.sizes)):
            yield [self._block(own[b][0], nodes[i][b], nodes[i + 1][b], own[b][1]) for i, own in enumerate(parts)]

    def _split(self, layer: Layer, num_src: list[int]) -> list[tuple[Draw, Tensor]]:
        """Each batch's part of a layer, and its degrees. Few calls of torch do it, as each passes the GIL on."""
        indptr, positions, columns, degrees, row_bounds, edge_bounds, _ = layer
        whole = Draw(indptr, columns, max(num_src), positions, self.view.edge_ids)
        whole.parts = Parts(row_bounds, edge_bounds)
        rows, edges = ([end - begin for begin, end in pairwise(bounds)] for bounds in (row_bounds, edge_bounds))
        pointers = compiled_without_grad(pointers_by_part)(indptr, row_bounds).split_with_sizes([n + 1 for n in rows])
        pieces = zip(range(len(rows)), pointers, columns.split_with_sizes(edges), num_src, strict=True)
        return list(zip((whole.part(*piece) for piece in pieces), degrees.split_with_sizes(rows), strict=True))

    def _block(self, draw: Draw, src: Tensor, dst: Tensor, degrees: Tensor) -> Block:
        if (weight := self.graph.edge_weight) is not None:
            draw._weight = weight.index_select(0, draw.drawn_ids())
        is_even = self.weights is None and not self.options.recent
        kind = Block if self.past is None else TemporalBlock
        return kind.drawn(draw, src, dst, degrees if is_even else None, self.edata)

    def times_hold(self, past: Past, layers: Sequence[Layer], frontier: Frontier) -> bool:
        return past.holds_for(lambda _: [self.topology.ids_at(layer[1]) for layer in layers], lambda _: [frontier[1]])

    def _times(self) -> tuple[list[Timed], list[Timed], list[Timed]]:
        options, topology, ndata = self.options, self.topology, getattr(self.graph, "ndata", {})
        edges = Timed("edge_time", named(options.edge_time, self.edata, "edge_time"), topology.num_edges)
        nodes = Timed("node_time", named(options.node_time, ndata, "node_time"), topology.num_dst)
        seed_time = options.seed_time
        if isinstance(seed_time, str):
            seed_time = named(seed_time, ndata, "seed_time")[self.seeds]
        seeds = Timed("seed_time", seed_time, len(self.seeds))
        return [edges] * (edges.times is not None), [nodes] * (nodes.times is not None), [seeds]

    def _seed_numbers(self) -> Tensor:
        return torch.arange(len(self.seeds), device=self.seeds.device)

    def _excluded_ids(self) -> Tensor:
        topology = self.topology
        edge_ids = as_ids(self.options.exclude, "exclude", topology.indices.device, mask_of=topology.num_edges)
        if getattr(self.options.exclude, "dtype", None) is not torch.bool:  # which spares a device a wait
            check_range(edge_ids, "exclude", topology.num_edges, "edges")
        return edge_ids

    def check_everything(self) -> None:
        check_range(self._nodes, self._name, self.topology.num_dst)
        if not self.view.is_checked:
            self.topology.validated("the graph")
        if self.weights is not None:
            check_prob(self.weights.prob)
