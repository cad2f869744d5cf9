"""Checks, batch by batch, that a sampler or store which is not ours leaves the hidden edges out."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Generator, Tensor

from gnnpipe.block import Block
from gnnpipe.hetero.block import HeteroBlock
from gnnpipe.loading.adapter import Key
from gnnpipe.loading.links.lookup import Lookup
from gnnpipe.loading.links.schema import Links, ends_of
from gnnpipe.loading.sampled import Inputs, Source

_WAY_OUT = "make it leave out the edge ids in `exclude`, or train on pairs that are not edges of its graph"


def load_without(
    hidden: Mapping[Key, Tensor], source: Source, seeds: Mapping[Key, Tensor], generator: Generator, **extra: Any
) -> Inputs:
    """`source.load`, with the edge ids in `hidden` left out."""
    if not hidden:
        return source.load(seeds, generator, **extra)
    if source.sampler is None and source.graph.is_local:
        return source.load(seeds, generator, exclude=source.graph.outward(hidden), **extra)
    if source.sampler is not None:
        parameters = inspect.signature(source.sampler).parameters.values()
        if not any(each.name == "exclude" or each.kind == each.VAR_KEYWORD for each in parameters):
            raise TypeError(f"the sampler takes no exclude, so its blocks would show the targets; {_WAY_OUT}")
    copies = {key: ids.clone() for key, ids in hidden.items()}
    inputs = source.load(seeds, generator, exclude=source.graph.outward(copies), **extra)
    for edge_ids in map(source.edge_ids, inputs.blocks):
        if any(_overlap(edge_ids[key], ids) for key, ids in hidden.items() if key in edge_ids):
            raise ValueError(f"the sampler ignored exclude, so its blocks show the targets; {_WAY_OUT}")
    return inputs


def _overlap(many: Tensor, few: Tensor) -> bool:
    """Whether they share an id. `isin` sorts all of `many`, so first their low bits rule most of them out."""
    size = 64 << len(few).bit_length()
    marks = few.new_zeros(size, dtype=torch.bool).index_fill_(0, few & (size - 1), True)
    return bool(torch.isin(many[marks.index_select(0, many & (size - 1))], few).any())


def check_edge_ids(layer: Block | HeteroBlock, edges: Lookup, relations: Collection[Key], source: Source) -> None:
    """A sampler on another graph excludes the wrong edges, or has more. That shows between the seeds."""
    schema, listed = edges.schema, []
    parts: list[tuple[Any, Block, int]]  # a relation as the layer names it, its block, and the seeds among its sources
    if isinstance(layer, HeteroBlock):
        parts = [(key, block, layer.num_dst[key[0]]) for key, block in layer.relations.items()]
    else:
        parts = [(None, layer, layer.num_dst)]
    for shown, block, num_seeds in parts:
        key = shown[::-1] if shown and source.options.get("edge_dir") == "out" else shown
        if key in relations:
            # The id just past the graph's, as in PinSAGE's blocks, stands for no edge.
            places = ((block.indices < num_seeds) & (block.edge_ids != schema.edges.count[key])).nonzero().view(-1)
            rows = torch.searchsorted(block.indptr, places, right=True) - 1
            own = torch.stack([block.src_nodes[block.indices[places]], block.dst_nodes[rows], block.edge_ids[places]])
            firsts = [*(schema.nodes.first[kind] for kind in ends_of(shown)), schema.edges.first[key]]
            listed.append(own + own.new_tensor(firsts)[:, None])
    table = torch.cat([schema.edges.ptr.new_empty(3, 0), *listed], 1)
    src, dst, numbers = table[:, table[0] != table[1]]  # a sampler may add loops
    found = edges.between(Links(src, dst))
    if len(found.rows[found.numbers == numbers[found.rows]].unique()) < len(numbers):
        raise ValueError(
            "the sampler's edge ids are not those of the loader's graph, so its blocks would show the targets; "
            "give both the same graph: after a split, the one that it returns; and `g` to both, not `g.adj` to one"
        )
