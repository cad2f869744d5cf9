"""Blocks as messages, in the form that they are pickled in: with narrow ids, and their rows as they were drawn."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gnnpipe.block import Block
from gnnpipe.distributed.wire import Ids, Message
from gnnpipe.hetero import HeteroBlock
from gnnpipe.record import map_tensors
from gnnpipe.sampling.temporal import TemporalBlock

_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Block, TemporalBlock, HeteroBlock)}

# Each layer's destinations are a prefix of its sources, and the next one's sources, so only the first's are sent.
_PER_NODE = {"src_nodes": "dst_nodes", "src_seed": "dst_seed"}


def pack_blocks(
    blocks: Sequence[Block | HeteroBlock], edata: Collection[str], most_nodes: int, most_edges: int
) -> Message:
    """With the edge data that `edata` names."""

    def chosen(data: Mapping[Any, Any]) -> dict[Any, Any]:
        if isinstance(blocks[0], Block):
            return {name: column for name, column in data.items() if name in edata}
        typed = {key: {name: columns[name] for name in columns if name in edata} for key, columns in data.items()}
        return {relation: columns for relation, columns in typed.items() if columns}

    layers = []
    for block in blocks:
        block._ungathered = chosen(block._ungathered)
        if isinstance(block, Block) and block._ungathered:
            block.edge_ids = block.edge_ids  # edge data is in sorted order, so the rows go sorted, and are sorted once
        state = block.__getstate__()
        if "edge_ids" in state:
            state["edge_ids"] = Ids(state["edge_ids"], most_edges)
        state = {key: value for key, value in state.items() if key not in (*_PER_NODE, *_PER_NODE.values())}
        layers.append([block.num_dst, state | {"_edata": chosen(state["_edata"])}])
    sources = {name: getattr(blocks[0], name) for name in _PER_NODE if hasattr(blocks[0], name)}
    sources = map_tensors(sources, lambda ids: Ids(ids, most_nodes))  # type: ignore[arg-type,return-value]
    return {"kind": type(blocks[0]).__name__, "sources": sources, "layers": layers}


def unpack_blocks(message: Message) -> list[Any]:
    blocks, kind, sources = [], _KINDS[message["kind"]], message["sources"]
    for num_dst, state in message["layers"]:
        destinations = {name: _prefix(ids, num_dst) for name, ids in sources.items()}
        blocks.append(kind.__new__(kind))
        blocks[-1].__setstate__(state | sources | {_PER_NODE[name]: ids for name, ids in destinations.items()})
        sources = destinations
    return blocks


def _prefix(ids: Any, count: Any) -> Any:
    if isinstance(ids, Mapping):
        return {node_type: _prefix(part, count[node_type]) for node_type, part in ids.items()}
    return None if ids is None else ids[:count].clone()
