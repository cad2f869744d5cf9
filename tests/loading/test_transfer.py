"""Moving batches, against a stand-in that takes the CPU for a GPU and records what is asked of its streams."""

import threading
from contextlib import contextmanager

import pytest
import torch

import gnnpipe
from gnnpipe import GraphLoader, LinkLoader, NodeLoader
from gnnpipe.loading import Loader, transfer
from gnnpipe.tensors import buffers
from tests.loading.common import contents, paths, random_graph, shop


def memory_of(tensor):
    return tensor.untyped_storage().data_ptr()


class Stream:
    def __init__(self):
        self.waited_for, self.events, self.users, self.copies = [], [], set(), []

    def record_event(self):
        self.events.append((self, len(self.copies)))
        return self.events[-1]

    def wait_event(self, event):
        self.waited_for.append(event)

    def wait_stream(self, stream):
        self.wait_event(stream.record_event())


class Gpu(threading.local):
    current = None

    def __init__(self, shared):
        vars(self).update(shared)

    def current_stream(self, device=None):
        return self.current or self.main

    def new_stream(self, device):
        self.sides.append(Stream())
        return self.sides[-1]

    @contextmanager
    def stream(self, stream):
        self.current = stream
        stream.users.add(threading.current_thread().name)
        yield
        self.current = None

    def pinned_empty(self, shape, dtype):
        tensor = torch.empty(shape, dtype=dtype)
        self.pinned[memory_of(tensor)] = tensor
        return tensor


@pytest.fixture
def gpu(monkeypatch):
    gpu, plain_to = Gpu({"main": Stream(), "sides": [], "pinned": {}, "recorded": {}}), torch.Tensor.to

    def to(tensor, *arguments, **options):
        if not options.get("non_blocking") or tensor.numel() == 0:
            return plain_to(tensor, *arguments, **options)
        gpu.current_stream().copies.append((tensor, tensor.clone()))
        return gpu.current_stream().copies[-1][1]

    monkeypatch.setattr(transfer, "_GPU", "cpu")
    for module in (transfer, buffers):
        monkeypatch.setattr(module, "pinned_empty", gpu.pinned_empty)
    for name, stand_in in {
        "Stream": gpu.new_stream,
        "stream": gpu.stream,
        "current_stream": gpu.current_stream,
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda tensor: memory_of(tensor) in gpu.pinned)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda t, s: gpu.recorded.update({memory_of(t): (t, s)}))
    transfer._stream_of.cache_clear()
    yield gpu
    transfer._stream_of.cache_clear()


def molecules():
    graphs = [gnnpipe.Graph.from_edges([1, 0, 2], [2, 1, 0], gdata={"name": "ring"}) for _ in range(9)]
    for graph in graphs:
        graph.ndata["x"] = torch.eye(3).to_sparse()
    return graphs


GRAPH, TIMES = random_graph(), {"edge_time": torch.arange(400), "seed_time": 300}
LOADERS = {
    "nodes": lambda **options: NodeLoader(GRAPH, range(60), [2, 2], x="x", y="x", edge_x="e", **options),
    "timed": lambda **options: NodeLoader(GRAPH, range(9), [2], x="x", **TIMES, **options),
    "typed": lambda **options: NodeLoader(shop(), {"user": range(7)}, [2, 2], x="x", **options),
    "links": lambda **options: LinkLoader(GRAPH, GRAPH.edge_index[:, :9], [2], x="x", **options),
    "graphs": lambda **options: GraphLoader(molecules(), **options),
    "labelled": lambda **options: GraphLoader([(graph, 1) for graph in paths([2, 3, 4, 5])], **options),
}


def ids_of(edges):
    """A graph's are in its topology, and None where they count up."""
    ids = edges.edge_ids if isinstance(edges, gnnpipe.Block) else edges.topology.edge_ids
    return edges.edge_index if ids is None else ids


def structure_of(batch):
    if isinstance(batch, (gnnpipe.Batch, tuple)):
        return [batch[0] if isinstance(batch, tuple) else batch]
    return [edges for block in batch.blocks for edges in getattr(block, "relations", {None: block}).values()]


@pytest.mark.parametrize("num_threads", [0, 2])
@pytest.mark.parametrize("make", LOADERS.values(), ids=LOADERS)
def test_batches_arrive_whole_in_a_few_pinned_copies(gpu, make, num_threads):
    batches = list(make(batch_size=2, seed=0, device="cpu", num_threads=num_threads))
    copies = [copy for stream in (gpu.main, *gpu.sides) for copy in stream.copies]
    assert all(source.is_pinned() for source, _ in copies)
    assert len(batches) <= len(copies) <= len(batches) * len({source.dtype for source, _ in copies})
    arrived = {memory_of(copy) for _, copy in copies}
    assert all(memory_of(tensor) in arrived for tensor in transfer.tensors_in(batches) if tensor.numel())
    torch.manual_seed(0)
    assert contents(batches) == contents(make(batch_size=2, seed=0, num_threads=0))


@pytest.mark.parametrize("device", ["cpu", None], ids=["sent", "sampled there"])
@pytest.mark.parametrize("make", LOADERS.values(), ids=LOADERS)
def test_the_loop_waits_for_each_batch_and_all_its_memory_is_recorded(gpu, make, device):
    loader = make(batch_size=1, device=device, num_threads=2)
    for batch in loader:  # the workers learn to make these too
        [(edges.edge_index, edges.adj, ids_of(edges)) for edges in structure_of(batch)]
    for batch in loader:
        stream, num_copies = gpu.main.waited_for[-1]
        assert stream in gpu.sides
        tensors = []
        if device is not None:
            tensors = transfer.tensors_in(batch)
            ahead = {memory_of(copy) for _, copy in stream.copies[:num_copies]}
            assert all(memory_of(tensor) in ahead for tensor in tensors if tensor.numel())
        for edges in structure_of(batch):
            tensors += [edges.edge_index, edges.adj.values(), edges.adj.col_indices(), ids_of(edges)]
        assert all(gpu.recorded[memory_of(tensor)][1] is gpu.main for tensor in tensors if tensor.numel())


def test_workers_that_sample_there_keep_one_stream_and_start_after_the_loops_earlier_work(gpu):
    loader = LOADERS["timed"](batch_size=1, device="cpu", num_threads=2)
    for number in range(3):
        list(loader)
        assert any(side.waited_for[-1] is gpu.main.events[number] for side in gpu.sides)
    assert len(gpu.sides) == 1
    for _ in loader:
        break
    stream, num_copies = gpu.main.waited_for[-1]
    assert num_copies == len(stream.copies)  # also those of batches that were never handed out


@pytest.mark.parametrize("share", [False, True])
def test_only_workers_that_sample_there_share_a_stream(gpu, monkeypatch, share):
    streams = transfer.SideStreams(torch.device("cpu"), share)
    for number in (0, 1, 0, 1):
        monkeypatch.setattr(transfer, "worker_number", lambda number=number: number)
        with streams.working() as stream:
            assert stream is gpu.sides[0 if share else number]
    assert [side.waited_for for side in gpu.sides] == [gpu.main.events] * (1 if share else 2)


def test_the_memory_of_sparse_tensors_and_of_callable_objects_is_recorded(gpu):
    coo = torch.eye(2).to_sparse()
    holder = torch.nn.Linear(2, 2)  # callable, as PyG's Data is
    transfer.SideStreams(torch.device("cpu"), False).receive([coo, holder], None)
    assert gpu.recorded.keys() == set(map(memory_of, [coo.indices(), coo.values(), holder.weight, holder.bias]))


def test_large_features_are_gathered_straight_into_pinned_memory(gpu):
    x = torch.rand(60, 2**16)
    (mb,) = NodeLoader(GRAPH, range(9), [0], x=x, y="x", device="cpu")
    assert mb.x.equal(x[:9])
    assert [tensor.shape for tensor in gpu.pinned.values() if tensor.nbytes >= mb.x.nbytes] == [mb.x.shape]


def test_a_block_travels_narrow_and_unsorted(gpu):
    graph = gnnpipe.Graph.from_edges(*torch.randint(60, (2, 4000)))
    (mb,) = NodeLoader(graph, range(60), [20], device="cpu")
    assert sum(source.nbytes for source, _ in gpu.main.copies) < 12 * mb.blocks[0].num_edges  # finished, it has 16


def test_tensors_that_travel_together_are_apart_for_autograd(gpu):
    (mb,) = NodeLoader(GRAPH, range(9), [0], x="x", y="x", device="cpu")
    weight = torch.ones(2, requires_grad=True)
    loss = (mb.x * weight).sum()
    mb.y += 1
    loss.backward()
    assert weight.grad.tolist() == [36, 36]


def test_trained_features_keep_their_gradient(gpu):
    x = torch.zeros(60, requires_grad=True)
    (mb,) = NodeLoader(GRAPH, range(9), [0], x=x, device="cpu")
    mb.x.sum().backward()
    assert x.grad.sum() == 9


def test_other_devices_are_left_to_the_loops_thread(monkeypatch):
    movers, makers, plain_to = set(), set(), torch.Tensor.to

    def to(tensor, device):
        movers.add(threading.current_thread())
        return plain_to(tensor, device)

    class Noting(Loader):
        def make_batch(self, index, generator):
            makers.add(threading.current_thread())
            return index

    monkeypatch.setattr(torch.Tensor, "to", to)
    assert all(index.is_meta for index in Noting(9, batch_size=2, device="meta", num_threads=2))
    assert movers == {threading.current_thread()}
    assert not movers & makers
    makers.clear()
    loader = Noting(9, batch_size=2, num_threads=2)
    loader.reads_from([torch.empty(1, device="meta")])
    list(loader)
    assert makers == movers
