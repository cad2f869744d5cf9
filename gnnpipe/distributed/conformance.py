"""`check_store`: whether a store samples as gnnpipe does."""

import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Generator, Tensor

from gnnpipe.block import Block
from gnnpipe.columns import take_rows
from gnnpipe.graph import Graph
from gnnpipe.sampling.stores import Store, is_store, store_blocks
from gnnpipe.storage.objects import digest

_PARTS = ("indptr", "indices", "src_nodes", "dst_nodes", "edge_ids", "weight")
_REFUSALS = (TypeError, ValueError, NotImplementedError)


def check_store(store: Store, graph: Graph) -> list[str]:
    """Tests a store's neighbour sampling and features against a small `Graph` with the same data.

    It raises an AssertionError that names the first fault, and otherwise returns the options that the
    store honours; the others it must refuse. With a collective store, call it on every rank.
    """
    if not is_store(store):
        raise TypeError(
            f"store must have sample_multilayer_neighbors or sample_neighbors, not be a {type(store).__name__}"
        )
    if not isinstance(graph, Graph) or graph.num_edges == 0 or int(graph.topology.indptr.diff().max()) < 3:
        raise ValueError("graph must be a Graph in which some node has three or more neighbours")
    return _Check(store, graph).run()


def _expect(condition: object, rule: str) -> None:
    if not condition:
        raise AssertionError(f"the store breaks a rule: {rule}")


def _fails(call: Callable[[], object], errors: tuple[type[Exception], ...]) -> bool:
    try:
        call()
    except errors:
        return True
    return False


def _digest(blocks: Sequence[Block]) -> str:
    return digest({(i, part): getattr(block, part) for i, block in enumerate(blocks) for part in _PARTS})


class _Check:
    def __init__(self, store: Any, graph: Graph) -> None:
        self.store, self.graph = store, graph
        degree = graph.topology.indptr.diff()
        spread = torch.arange(0, graph.num_nodes, graph.num_nodes // 16 + 1, device=graph.device).flip(0)
        self.seeds = torch.cat([torch.stack([degree.argmax(), degree.argmin()]), spread, spread[:2]])

    def run(self) -> list[str]:
        store, graph, seeds = self.store, self.graph, self.seeds
        _expect(getattr(store, "num_nodes", graph.num_nodes) == graph.num_nodes, "num_nodes must be the graph's")
        first = self.sample(seeds, [2, 2])
        kept = _digest(first)
        for fanouts in ([-1], [0], [1, 3], [2, 0, 1]):
            self.sample(seeds, fanouts)
        self.sample(seeds[:0], [2, 2])
        if hasattr(store, "sample_neighbors"):  # a LinkLoader calls it, also beside the method for all layers
            _Check(SimpleNamespace(sample_neighbors=store.sample_neighbors), graph).sample(seeds, [-1])
        _expect(_digest(first) == kept, "a result must not be overwritten by later calls")
        beyond = seeds.new_tensor([graph.num_nodes])
        _expect(
            _fails(lambda: store_blocks(store, beyond, [1]), (IndexError, *_REFUSALS)), "an unknown seed must raise"
        )
        _expect(not self.takes(no_such_option=1), "an unknown option must raise a TypeError")
        if hasattr(store, "edges_between"):
            self.check_lookup()
        self.check_fairness()
        self.check_features(first[0].src_nodes)
        every_other = torch.arange(graph.num_edges, device=graph.device) % 2
        options = {
            "replace": True,
            "exclude": every_other.nonzero().view(-1),
            "prob": every_other.float(),
            "edge_dir": "out",
            "generator": Generator(graph.device),
        }
        honoured = [name for name, value in options.items() if self.takes(**{name: value})]
        for name in honoured:
            self.sample(seeds, [2, 3], **{name: options[name]})
            self.sample(seeds, [-1], **{name: options[name]})
        if "generator" in honoured:
            runs = [self.sample(seeds, [2, 2], generator=Generator(graph.device).manual_seed(1)) for _ in range(2)]
            _expect(_digest(runs[0]) == _digest(runs[1]), "one generator state must give one result")
        return honoured

    def takes(self, **options: object) -> bool:
        return not _fails(lambda: store_blocks(self.store, self.seeds, [1], **options), _REFUSALS)

    def sample(self, seeds: Tensor, fanouts: list[int], **options: object) -> list[Block]:
        blocks: list[Block] = store_blocks(self.store, seeds.clone(), fanouts, **options)
        self.check_blocks(blocks, seeds, fanouts, options)
        return blocks

    def check_blocks(self, blocks: list[Block], nodes: Tensor, fanouts: list[int], options: dict[str, Any]) -> None:
        graph = self.graph
        edges = graph.edge_index.flip(0) if options.get("edge_dir") == "out" else graph.edge_index
        allowed = options["prob"] > 0 if "prob" in options else torch.ones_like(edges[0], dtype=torch.bool)
        allowed[options.get("exclude", nodes[:0])] = False
        available = edges[1, allowed].bincount(minlength=graph.num_nodes)

        def expect(condition: object, rule: str) -> None:
            _expect(condition, f"{rule} (with fanouts {fanouts} and the options {list(options)})")

        for block, fanout in zip(reversed(blocks), reversed(fanouts), strict=True):
            ids, degree = block.edge_ids, available[nodes]
            expect(all(getattr(block, part).dtype == torch.int64 for part in _PARTS[:-1]), "ids must be int64")
            expect(block.dst_nodes.equal(nodes), "dst_nodes must be the seeds, or the next block's src_nodes")
            expect(block.src_nodes[: len(nodes)].equal(nodes), "src_nodes must start with dst_nodes")
            new = block.src_nodes[len(nodes) :]
            expect(len(new.unique()) == len(new) and not torch.isin(new, nodes).any(), "a new node must appear once")
            repeats = fanout >= 0 and options.get("replace")
            count = degree if fanout < 0 else degree.sign() * fanout if repeats else degree.clamp_max(fanout)
            expect(block.indptr.diff().equal(count), "a row must get its fanout, or all its edges if they are fewer")
            expect(len(ids) == block.num_edges and ((ids >= 0) & (ids < graph.num_edges)).all(), "edge ids must exist")
            expect(((block.indices >= 0) & (block.indices < block.num_src)).all(), "indices must index src_nodes")
            column, row = block.edge_index
            found = torch.stack([block.src_nodes[column], nodes[row]])
            expect(found.equal(edges[:, ids]), "each edge must be the one that its id names")
            expect(allowed[ids].all(), "excluded edges, and those of weight zero, must not be drawn")
            expect(repeats or len((row * graph.num_edges + ids).unique()) == len(ids), "a row must not repeat an edge")
            expect(((row * block.num_src + column).diff() >= 0).all(), "columns must be sorted within each row")
            expect(block.weight.equal(graph.weight[ids]), "weights must be the graph's")
            nodes = block.src_nodes

    def check_fairness(self) -> None:
        """A fair store fails this less than once in a million runs, by the Chernoff bound."""
        degrees = self.graph.topology.indptr.diff()
        node = degrees.where(degrees >= 3, self.graph.num_edges + 1).argmin()
        degree, mean = int(degrees[node]), 2000
        (block,) = self.sample(node.repeat(degree * mean // 2), [2])
        counts = block.edge_ids.unique(return_counts=True)[1]
        is_even = len(counts) == degree and (counts - mean).abs().max() < math.sqrt(3 * mean * math.log(2e6 * degree))
        _expect(is_even, "every edge of a node must be drawn equally often, afresh for each row")

    def check_lookup(self) -> None:
        """Every edge is asked for in both directions, of which one may be no edge."""
        graph = self.graph
        src, dst = torch.cat([graph.edge_index, graph.edge_index.flip(0)], 1)
        pairs, ids = self.store.edges_between(src.clone(), dst.clone())
        wanted = torch.stack([torch.repeat_interleave(graph.count_edges(src, dst)), graph.find_edges(src, dst)])
        _expect(
            pairs.dtype == ids.dtype == torch.int64
            and sorted(zip(pairs.tolist(), ids.tolist(), strict=True)) == sorted(map(tuple, wanted.T.tolist())),
            "edges_between must find each copy of each pair's edge once, in int64",
        )

    def check_features(self, nodes: Tensor) -> None:
        store, ndata, names = self.store, self.graph.ndata, list(self.graph.ndata)
        found = []
        if hasattr(store, "fetch_features"):
            found += [(name, ids, store.fetch_features(name, ids)) for name in names for ids in (nodes, nodes[:0])]
        if hasattr(store, "sample_with_features"):
            blocks, x, y = store.sample_with_features(self.seeds, [2, 2], x=names, y=names)
            self.check_blocks(blocks, self.seeds, [2, 2], {})
            found += [
                (name, ids, data[name]) for name in names for ids, data in ((blocks[0].src_nodes, x), (self.seeds, y))
            ]
        for name, ids, rows in found:
            _expect(digest(rows) == digest(take_rows(ndata[name], ids)), f"the rows of {name!r} must be the graph's")
