"""Graphs, a store and views of batches that the link tests share."""

import torch

import gnnpipe
from gnnpipe import HeteroGraph

BUYS, BOUGHT, VIEWS = ("user", "buys", "item"), ("item", "bought", "user"), ("user", "views", "item")
VIEWED = ("item", "viewed", "user")
FOLLOWS, FOLLOWED = ("user", "follows", "user"), ("user", "followed_by", "user")


def listed(pairs):
    return list(zip(*pairs.tolist(), strict=True))


def ends(mb, relation=None):
    """A batch's targets and its negatives, in global ids."""
    if relation is None:
        pairs, count = listed(mb.blocks[-1].dst_nodes[mb.pairs]), len(mb.index)
    else:
        nodes, (src, dst) = mb.blocks[-1].dst_nodes, mb.pairs[relation]
        pairs, count = listed(torch.stack([nodes[relation[0]][src], nodes[relation[2]][dst]])), len(mb.index[relation])
    return pairs[:count], pairs[count:]


def shop():
    buys, views = torch.tensor([[0, 1, 4, 4], [0, 1, 2, 2]]), torch.tensor([[0, 3], [0, 1]])
    edges = {BUYS: buys, BOUGHT: buys.flip(0, 1), VIEWS: views, VIEWED: views.flip(0)}
    return HeteroGraph.from_edges(edges, {"user": 5, "item": 3})


def shown(mb):
    """By relation, the ids of the edges in any block."""
    return {key: sorted({i for block in mb.blocks for i in block[key].edge_ids.tolist()}) for key in mb.blocks[0]}


class Served:
    """A plain or typed graph behind the store protocol, with no search of its own."""

    def __init__(self, graph):
        self.graph, self.num_nodes, self.num_edges = graph, graph.num_nodes, graph.num_edges
        self.is_typed, self.reverse_of = isinstance(graph, HeteroGraph), getattr(graph, "reverse_of", {})

    def sample_multilayer_neighbors(self, seeds, fanouts, **options):
        if isinstance(name := options.get("edge_time"), str):
            relations = self.graph.relations.items() if self.is_typed else ()
            options["edge_time"] = {key: own.edata[name] for key, own in relations} or self.graph.edata[name]
        if isinstance(name := options.get("node_time"), str):
            options["node_time"] = self.graph.ndata[name]
        return gnnpipe.sample_blocks(self.graph, seeds, fanouts, **options)

    def fetch_features(self, name, nodes):
        if self.is_typed:
            return {kind: self.graph.ndata[kind][name][ids] for kind, ids in nodes.items()}
        return self.graph.ndata[name][nodes]

    def fetch_edge_data(self, name, edge_ids):
        if self.is_typed:
            return {key: self.graph[key].edata[name][ids] for key, ids in edge_ids.items()}
        return self.graph.edata[name][edge_ids]
