"""The replacement loaders where PyG and torch expect their own: as base classes, with hooks, stores and samplers."""

import copy
import itertools
import pickle
import threading

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, WeightedRandomSampler

from tests.interop.inputs import NUM_NODES, RELATIONS, peer
from tests.interop.test_pyg_loaders import LinkNeighborLoader, NeighborLoader, canonical, plain, pyg, sampler_of, typed

BOTH = pytest.mark.parametrize("kind", [NeighborLoader, LinkNeighborLoader])


def draws(batches):
    return [(batch.input_id.tolist(), batch.e_id.tolist()) for batch in batches]


@BOTH
def test_they_are_pygs_classes(kind):
    loader = kind(plain(), [2])
    assert isinstance(loader, DataLoader)
    assert isinstance(loader, getattr(pyg.loader, kind.__name__))
    assert repr(loader) == f"{kind.__name__}()"


def test_a_models_own_inference_equals_the_whole_graphs():
    data, model = plain(), pyg.nn.GraphSAGE(2, 4, 2).eval()
    out = model.inference(NeighborLoader(data, [-1], batch_size=7))
    torch.testing.assert_close(out, model(data.x, data.edge_index))


@pytest.mark.parametrize("filter_per_worker", [False, True])
def test_a_zip_loader_takes_them(filter_per_worker):
    data = plain()
    loaders = [NeighborLoader(data, [-1], [3, 4, 5]), LinkNeighborLoader(data, [-1])]
    (pair,) = pyg.loader.ZipLoader(loaders, filter_per_worker, batch_size=3)
    assert [canonical(batch) for batch in pair] == [canonical(loader([0, 1, 2])) for loader in loaders]


@BOTH
@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"filter_per_worker": False}])
def test_a_subclass_filters_each_batch_once_in_the_loops_thread(kind, options):
    class Marked(kind):
        def filter_fn(self, out):
            calls.append(threading.get_ident())
            return super().filter_fn(out), out.node

    calls, data = [], plain()
    loader = Marked(data, [2], batch_size=16, transform=lambda batch: batch.x, **options)
    assert all(x.equal(data.x[nodes]) for x, nodes in [*loader, loader([0])])
    assert calls == [threading.get_ident()] * (len(loader) + 1)


def test_other_hooks_and_samplers_are_obeyed():
    class Reversed(NeighborLoader):
        def collate_fn(self, index):
            return super().collate_fn(index[::-1])

    class Shifted(type(sampler_of(plain()))):
        def sample_from_nodes(self, inputs):
            inputs.node = inputs.node + 1
            return super().sample_from_nodes(inputs)

    def without_edge_ids(out):
        out.edge = None
        return out

    data = plain()
    assert [batch.n_id.tolist() for batch in Reversed(data, [0], [4, 5], batch_size=2)] == [[5, 4]]
    assert [batch.n_id.tolist() for batch in NeighborLoader(data, [0], [4], neighbor_sampler=Shifted(data, [0]))] == [
        [5]
    ]
    assert "e_id" not in next(iter(NeighborLoader(data, [2], transform_sampler_output=without_edge_ids)))


@BOTH
def test_the_order_can_be_the_users(kind):
    data, lists = plain(), [[3, 1], [7], [0, 2, 2]]
    assert [batch.input_id.tolist() for batch in kind(data, [2], batch_sampler=lists)] == lists
    endless = kind(data, [2], batch_sampler=itertools.cycle(lists))
    assert [batch.input_id.tolist() for batch in itertools.islice(endless, 6)] == lists * 2


@pytest.mark.parametrize("make", [plain, typed])
def test_pygs_own_loaders_run_on_our_sampler(make):
    data = make()
    nodes, links = (None, None) if make is plain else ("user", RELATIONS[0])
    for ours, stock in [
        (NeighborLoader(data, [-1, -1], nodes), pyg.loader.NodeLoader(data, sampler_of(data), nodes)),
        (LinkNeighborLoader(data, [-1, -1], links), pyg.loader.LinkLoader(data, sampler_of(data), links)),
    ]:
        assert [canonical(batch) for batch in stock] == [canonical(batch) for batch in ours]


def stores(data, layout):
    features, edges = pyg.data.HeteroData(), pyg.data.HeteroData()
    for kind, store in data.node_items():
        features[kind].update(dict(store))
    for relation, store in data.edge_items():
        size = NUM_NODES[relation[0]], NUM_NODES[relation[2]]
        src, dst = store.edge_index[:, store.edge_index[1].argsort()]
        pair = src, dst if layout == "coo" else torch.searchsorted(dst, torch.arange(size[1] + 1))
        edges.put_edge_index(pair, relation, layout, size=size)
    return features, edges


@pytest.mark.parametrize("layout", ["coo", "csc"])
@pytest.mark.parametrize("options", [{}, {"time_attr": "time"}])
def test_a_feature_store_and_a_graph_store_give_the_same_subgraphs(layout, options):
    def contents(batch):
        ends = {
            key: (batch[key[0]].n_id[src], batch[key[2]].n_id[dst]) for key, (src, dst) in batch.edge_index_dict.items()
        }
        rows = {kind: sorted(x.tolist()) for kind, x in batch.x_dict.items()}
        return rows, {key: sorted(torch.stack(pairs, 1).tolist()) for key, pairs in ends.items()}

    if layout == "csc":
        peer("torch_sparse")
    data = typed()
    whole, stored = (
        NeighborLoader(each, [-1, -1], "user", batch_size=5, **options) for each in (data, stores(data, layout))
    )
    assert [contents(batch) for batch in stored] == [contents(batch) for batch in whole]
    (batch,) = LinkNeighborLoader(stores(data, layout), [1], RELATIONS[0], neg_sampling="binary", batch_size=25)
    assert batch["buys"].edge_label.sum() == 25


@pytest.mark.parametrize("order", [{"shuffle": True}, {"sampler": WeightedRandomSampler(torch.ones(90), 40)}])
def test_reseeding_repeats_an_epoch(order):
    data, generator = plain(), torch.Generator()
    for reseed, options in [(torch.manual_seed, {}), (generator.manual_seed, {"generator": generator})]:
        loader, epochs = LinkNeighborLoader(data, [1], neg_sampling="binary", batch_size=8, **order, **options), []
        for seed in (1, 2, 1):
            reseed(seed)
            epochs.append(draws(loader))
        assert epochs[0] == epochs[2] != epochs[1]
        assert draws(loader) not in epochs


def test_a_seed_and_an_epoch_decide_the_batches():
    data = plain()
    first, second = (NeighborLoader(data, [1], batch_size=8, shuffle=True, seed=3) for _ in range(2))
    epochs = [draws(first) for _ in range(2)]
    second.set_epoch(1)
    assert draws(second) == epochs[1] != epochs[0]


@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize(
    "order",
    [
        {"shuffle": True, "batch_size": 4},
        {"sampler": WeightedRandomSampler(torch.ones(30), 20), "batch_size": 4},
        {"batch_sampler": torch.arange(30).split(4)},
    ],
)
def test_a_resumed_epoch_goes_on_as_it_would_have(order, seed):
    data = plain()
    first, second = (NeighborLoader(data, [1], seed=seed, **order) for _ in range(2))
    batches = iter(first)
    next(batches), next(batches)
    second.load_state_dict(first.state_dict())
    assert draws(second) == draws(batches)
    assert len(draws(second)) == len(second)


def test_a_distributed_sampler_shares_the_inputs_out():
    data = plain()
    loaders = [
        NeighborLoader(data, [1], sampler=DistributedSampler(range(30), 2, rank), batch_size=4) for rank in (0, 1)
    ]
    assert sorted(seed for loader in loaders for seeds, _ in draws(loader) for seed in seeds) == list(range(30))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda loader: pickle.loads(pickle.dumps(loader))])
def test_a_loader_can_be_copied(clone):
    loader = LinkNeighborLoader(plain(), [2], edge_label=torch.zeros(90), neg_sampling="binary", shuffle=True, seed=0)
    draws(loader)
    assert draws(clone(loader)) == draws(loader)
