"""Sampling each seed's past, on a graph with one type of node."""

from collections.abc import Sequence
from typing import Any

from torch import Generator, Tensor

from gnnpipe.block import Block
from gnnpipe.kernels.compiler import compiled_without_grad
from gnnpipe.kernels.sample.temporal import sample_temporal_layers
from gnnpipe.sampling.arguments import (
    as_draw,
    as_fanouts,
    check_flag,
    excluded_positions,
    explaining,
    oriented,
    whole_topology,
)
from gnnpipe.sampling.neighbors import make_block
from gnnpipe.sampling.timeline import Run, Timing, timeline_of
from gnnpipe.tensors.inputs import ArrayLike, check_range
from gnnpipe.tensors.scratch import node_table
from gnnpipe.tensors.times import Clock


class TemporalBlock(Block):
    """A block in which each seed has its own copy of every node that it reaches, so `src_nodes` may repeat."""

    src_seed: Tensor  # [num_src] int64: the place in `seeds` of the seed that each node was sampled for
    dst_seed: Tensor  # [num_dst] int64


def temporal_blocks(
    graph: Any,
    seeds: ArrayLike,
    fanouts: Sequence[int],
    replace: bool,
    prob: ArrayLike | None,
    exclude: ArrayLike | None,
    edge_dir: str,
    generator: Generator | None,
    timing: Timing,
) -> list[TemporalBlock]:
    """`sample_blocks` with times, for a sparse tensor or a `Graph`."""
    adjacency, topology = oriented(graph, edge_dir)
    if edge_dir == "in":
        topology = whole_topology(graph)
    device, num_nodes = adjacency.device, topology.num_dst
    seeds, prob = as_draw(topology, seeds, prob, generator)
    replace = check_flag(replace, "replace")
    check_range(seeds, "seeds", num_nodes)
    timing.check(replace, prob)
    fanouts = as_fanouts(fanouts, replace)

    clock = Clock(device)
    edge_runs = [] if timing.edge_time is None else [Run("edge_time", timing.edge_time, topology.num_edges)]
    node_runs = [] if timing.node_time is None else [Run("node_time", timing.node_time, num_nodes)]
    timeline = timeline_of(topology, edge_runs, node_runs, clock)
    cutoffs = timeline.cutoffs(clock.read(timing.seed_time, "seed_time"), "seed_time", len(seeds), timing.ties)
    ordered, seed_bits = timeline.topology, max(len(seeds) - 1, 0).bit_length()
    excluded, table = excluded_positions(exclude, ordered), node_table(num_nodes << seed_bits, device)
    with explaining(topology, seeds, prob):
        layers = compiled_without_grad(sample_temporal_layers)(
            ordered.indptr,
            ordered.indices,
            ordered.edge_ids,
            timeline.keys,
            timeline.rank_bits,
            seeds,
            cutoffs,
            seed_bits,
            fanouts,
            bool(timing.recent),
            replace,
            prob,
            excluded,
            table,
            generator,
        )
    return [_with_seeds(make_block(adjacency, *layer[:5]), *layer[5:]) for layer in layers]


def _with_seeds(block: Block, src_seed: Tensor, dst_seed: Tensor) -> TemporalBlock:
    result = TemporalBlock.__new__(TemporalBlock)
    vars(result).update(vars(block), src_seed=src_seed, dst_seed=dst_seed)
    return result
