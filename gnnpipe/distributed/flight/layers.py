"""Blocks as messages. Every layer's nodes are a prefix of the first one's, so those alone are sent."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from gnnpipe.block import Block
from gnnpipe.columns import take_rows
from gnnpipe.distributed.wire import Ids, Message
from gnnpipe.graph import Graph
from gnnpipe.hetero import HeteroBlock, HeteroGraph, Relation
from gnnpipe.kernels.rows.ragged import pointers
from gnnpipe.sampling.temporal import TemporalBlock


def gather(tables: Mapping[str, Tensor], ids: Tensor) -> dict[str, Tensor]:
    return {name: take_rows(table, ids) for name, table in tables.items()}


def pack_blocks(blocks: Sequence[Block], graph: Graph, edata: Mapping[str, Tensor]) -> Message:
    layers = [
        {
            "indptr": Ids(block.indptr, block.num_edges),
            "indices": Ids(block.indices, block.num_src),
            "edge_ids": Ids(block.edge_ids, graph.num_edges),
            "weight": block.edge_weight,
            "edata": gather(edata, block.edge_ids),
        }
        for block in blocks
    ]
    first = blocks[0]
    seed_of = Ids(first.src_seed, blocks[-1].num_dst) if isinstance(first, TemporalBlock) else None
    return {"nodes": Ids(first.src_nodes, graph.num_nodes), "seed_of": seed_of, "layers": layers}


def unpack_blocks(message: Message) -> list[Block]:
    blocks, src_nodes, seed_of = [], message["nodes"], message["seed_of"]
    for layer in message["layers"]:
        num_dst = layer["indptr"].shape[0] - 1
        parts = layer["indptr"], layer["indices"], src_nodes, src_nodes[:num_dst].clone(), layer["edge_ids"]
        block = (Block if seed_of is None else TemporalBlock)(*parts, layer["weight"])
        block.edata.update(layer["edata"])
        if isinstance(block, TemporalBlock):
            block.src_seed, block.dst_seed = seed_of, seed_of[:num_dst].clone()
            seed_of = block.dst_seed
        blocks.append(block)
        src_nodes = block.dst_nodes
    return blocks


def pack_typed_blocks(
    blocks: Sequence[HeteroBlock], graph: HeteroGraph, edata: Mapping[Relation, Mapping[str, Tensor]]
) -> Message:
    """Edges travel with their destinations, as most relations have no edge in most rows."""
    relations, layers = list(graph.relations.items()), []
    most_edges, num_nodes = max(graph.num_edges.values()), graph.num_nodes
    for block in blocks:
        edges, most_nodes = block.all_edges(), max(block.num_src.values())
        places, counts = (part.tolist() for part in edges.relation.unique_consecutive(return_counts=True))
        found = dict(zip(places, edges.edge_ids.split(counts), strict=True))
        data = {}
        for place, (relation, source) in enumerate(relations):
            weight, edge_ids = source.edge_weight, found.get(place, edges.edge_ids[:0])
            if weight is not None or edata[relation]:
                data[place] = [
                    None if weight is None else take_rows(weight, edge_ids),
                    gather(edata[relation], edge_ids),
                ]
        ends = [Ids(edges.src, most_nodes), Ids(edges.dst, most_nodes), Ids(edges.edge_ids, most_edges)]
        layers.append({"num_dst": block.num_dst, "places": places, "counts": counts, "edges": ends, "data": data})
    first, num_seeds = blocks[0], sum(blocks[-1].num_dst.values())
    nodes = {kind: Ids(ids, num_nodes[kind]) for kind, ids in first.src_nodes.items()}
    seed_of = first.src_seed and {kind: Ids(ids, num_seeds) for kind, ids in first.src_seed.items()}
    return {"nodes": nodes, "seed_of": seed_of, "relations": list(first), "layers": layers}


def unpack_typed_blocks(message: Message) -> list[HeteroBlock]:
    result, src, src_seed = [], message["nodes"], message["seed_of"]
    for layer in message["layers"]:
        num_dst, blocks = layer["num_dst"], {}
        dst, dst_seed = (
            by and {kind: ids[: num_dst[kind]].clone() for kind, ids in by.items()} for by in (src, src_seed)
        )
        pieces = zip(*(part.split(layer["counts"]) for part in layer["edges"]), strict=True)
        found, nothing = dict(zip(layer["places"], pieces, strict=True)), [layer["edges"][0][:0]] * 3
        for place, (src_type, name, dst_type) in enumerate(message["relations"]):
            (indices, rows, edge_ids), (weight, edata) = found.get(place, nothing), layer["data"].get(place, (None, {}))
            indptr = pointers(torch.bincount(rows, minlength=num_dst[dst_type]))
            block = blocks[src_type, name, dst_type] = Block(
                indptr, indices, src[src_type], dst[dst_type], edge_ids, weight
            )
            block.edata.update(edata)
        result.append(HeteroBlock.from_blocks(blocks, src, dst, src_seed, dst_seed))
        src, src_seed = dst, dst_seed
    return result
