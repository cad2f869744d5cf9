"""Large tensors are freed as soon as they are dropped. In a cycle they would wait for the garbage collector."""

import gc
import weakref

import pytest
import torch

import gnnpipe


@pytest.fixture(autouse=True)
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("num_threads", [0, 2])
@pytest.mark.parametrize(("kind", "items"), [(gnnpipe.NodeLoader, [0, 1]), (gnnpipe.LinkLoader, [[0, 1], [1, 2]])])
def test_a_dropped_loader_frees_its_features(kind, items, num_threads):
    graph, x = gnnpipe.Graph.from_edges([0, 1], [1, 2], num_nodes=5), torch.ones(5, 2)
    assert len(list(kind(graph, items, [2], x={"a": x}, batch_size=1, num_threads=num_threads))) == 2
    alive = weakref.ref(x)
    del x
    assert alive() is None


def test_a_sent_message_frees_its_parts():
    from gnnpipe.distributed.wire import encode

    alive = weakref.ref(encode({"x": [torch.ones(8)]})[-1])
    assert alive() is None
