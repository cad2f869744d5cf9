"""Workers compute the lazy attributes that the loop reads, and no others."""

import pickle
import sys
import threading
import weakref

import pytest
import torch

import gnnpipe
from gnnpipe import GraphLoader, LinkLoader, NodeLoader, aggregate
from gnnpipe.tensors import lazy
from tests.loading.common import BUYS, contents, paths, random_graph, shop


@pytest.fixture
def computed(monkeypatch):
    """The lazy attributes that were computed, as (name, whether by the loop's own thread)."""
    found = []

    class Listeners(dict):
        def get(self, owner):
            def listen(name, value):
                found.append((name, threading.current_thread() is threading.main_thread()))
                if owner in self:
                    self[owner](name, value)

            return listen

    monkeypatch.setattr(lazy, "_listeners", Listeners())
    return found


def train(mb):
    h = mb.x * torch.ones(1, requires_grad=True)
    for block in mb.blocks:
        h = aggregate(block, h)
    h.sum().backward()


GRAPH = random_graph()
LOADERS = {
    "nodes": lambda **options: NodeLoader(GRAPH, range(60), [2, 2], x="x", **options),
    "links": lambda **options: LinkLoader(GRAPH, GRAPH.edge_index[:, :9], [2, 2], x="x", **options),
    "typed": lambda **options: NodeLoader(shop(), {"item": range(4)}, [2, 2], x="x", **options),
    "graphs": lambda **options: GraphLoader([(graph, 0) for graph in paths([2, 3, 4, 5])], **options),
}
READS = [
    ("nodes", lambda mb: [block.edge_index for block in mb.blocks]),
    ("nodes", lambda mb: (mb.blocks[0].adj, mb.blocks[0].weight, mb.blocks[1].edata, mb.blocks[1].edge_ids)),
    ("nodes", lambda mb: mb.to("cpu").blocks[0].edge_index),
    ("nodes", train),
    ("links", lambda mb: mb.blocks[0].edge_index),
    ("typed", lambda mb: [(block[BUYS].edge_index, block.relations[BUYS].adj) for block in mb.blocks]),
    ("typed", lambda mb: mb.blocks[0].all_edges()),
    ("graphs", lambda pair: (pair[0].graph_index, pair[0].edge_index, pair[0].pool(torch.ones(pair[0].num_nodes)))),
]


@pytest.mark.parametrize(("kind", "read"), READS)
def test_what_the_loop_reads_is_ready(kind, read, computed):
    loader = LOADERS[kind](batch_size=1, num_threads=2)
    for batch in loader:
        read(batch)
    assert any(by_loop for _, by_loop in computed)
    computed.clear()
    for batch in loader:
        read(batch)
    assert computed
    assert [name for name, by_loop in computed if by_loop] == []


def test_nothing_else_is_computed(computed):
    loader = LOADERS["nodes"](batch_size=1, num_threads=2)
    for _ in range(2):
        assert all(mb.blocks[1].edge_index is not None for mb in loader)
    names = [name for name, _ in computed]
    assert names.count("edge_index") == 2 * len(loader)
    assert not {"adj", "transposed", "weight"} & set(names)


@pytest.mark.parametrize(("kind", "read"), READS)
def test_no_result_depends_on_what_was_read(kind, read):
    results = []
    for use in (read, id):
        torch.manual_seed(0)
        loader = LOADERS[kind](batch_size=1, num_threads=2)
        list(map(use, loader))
        results.append(contents(pickle.loads(pickle.dumps(list(loader)))))
    assert results[0] == results[1]


def test_prepared_batches_compile_to_one_graph():
    loader, whole = LOADERS["nodes"](batch_size=2, num_threads=2), {"backend": "eager", "fullgraph": True}
    assert all(mb.blocks[0].edge_index is not None for mb in loader)
    mb = next(iter(loader))

    def model(mb: gnnpipe.loading.PlainMiniBatch):
        return mb.x[mb.blocks[0].edge_index[0]].sum() + mb.blocks[1].edge_index.sum()

    assert torch.compile(model, **whole)(mb) == model(mb)


def test_no_python_code_runs_when_a_batch_dies():
    """An interrupt that arrives in a finalizer is lost."""
    graph = gnnpipe.Graph.from_edges([0, 1], [1, 0])
    batches = list(gnnpipe.NodeLoader(graph, [0, 1], [-1], batch_size=1, num_threads=2))
    alive, calls = weakref.ref(batches[0].blocks[0]), []
    sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_name) if event == "call" else None)
    batches.clear()
    sys.setprofile(None)
    assert alive() is None
    assert calls == []
