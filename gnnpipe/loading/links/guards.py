"""Checks, batch by batch, that a sampler or store which is not ours leaves the hidden edges out."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Generator, Tensor

from gnnpipe.block import Block
from gnnpipe.loading.adapter import Key
from gnnpipe.loading.links.lookup import Lookup
from gnnpipe.loading.links.schema import Links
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


def check_edge_ids(block: Block, edges: Lookup) -> None:
    """A sampler that numbers the edges otherwise excludes the wrong ones. That shows between the seeds."""
    # Ids past the graph's, as in PinSAGE's blocks, stand for no edge.
    places = ((block.indices < block.num_dst) & (block.edge_ids < edges.schema.edges.total)).nonzero().view(-1)
    rows = torch.searchsorted(block.indptr, places, right=True) - 1
    found = edges.between(Links(block.src_nodes[block.indices[places]], block.dst_nodes[rows]))
    if len(found.rows[found.numbers == block.edge_ids[places[found.rows]]].unique()) < len(places):
        raise ValueError(
            "the sampler's edge ids are not those of the loader's graph, so its blocks would show the targets; "
            "give both the same graph: `g.adj` numbers its edges otherwise than `g`"
        )
