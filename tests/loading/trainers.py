"""A model that records what trainers show it, and a loader of every kind over ten items. Run it on two ranks."""

import faulthandler
import os
import sys
from collections import defaultdict
from importlib.util import find_spec

import lightning
import pytest
import torch
import torch.distributed as dist

import gnnpipe
from gnnpipe.loading.transfer import tensors_in
from tests.loading.common import contents, paths, random_graph, shop

GRAPH = random_graph()
with torch.random.fork_rng([]):
    torch.manual_seed(0)
    SHOP = shop()
SIZES = [2, 9, 3, 8, 5, 5, 7, 1, 4, 6]
COMMON = {"shuffle": True, "seed": 0}
SAMPLED = {"x": "x", "batch_size": 4, **COMMON}
LOADERS = {
    "nodes": lambda: gnnpipe.NodeLoader(GRAPH, range(10), [2], **SAMPLED),
    "typed": lambda: gnnpipe.NodeLoader(SHOP, {"user": range(7), "item": range(3)}, [2], **SAMPLED),
    "links": lambda: gnnpipe.LinkLoader(GRAPH, GRAPH.edge_index[:, :10], [2], **SAMPLED),
    "graphs": lambda: gnnpipe.GraphLoader(paths(SIZES), batch_size=4, **COMMON),
    "budget": lambda: gnnpipe.GraphLoader(paths(SIZES), max_nodes=13, **COMMON),
    "parts": lambda: gnnpipe.SubgraphLoader(paths([10])[0], parts=range(10), batch_size=4, **COMMON),
    "told": lambda: gnnpipe.NodeLoader(GRAPH, range(10), [2], distributed=True, **SAMPLED),
}


def items(batch):
    if isinstance(batch, gnnpipe.Batch):
        return batch.gdata["i"].tolist()
    if isinstance(batch, gnnpipe.Graph):
        return batch.node_ids.tolist()
    if hasattr(batch, "input_id"):
        return batch.input_id.tolist()
    return [place + 7 * turn for turn, places in enumerate(tensors_in(batch.index)) for place in places.tolist()]


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.batches, self.items = [], defaultdict(list)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def forward(self, batch):
        return self.weight.square()

    def training_step(self, batch):
        self.batches += [] if hasattr(batch, "input_id") else contents([batch])
        self.items["train"] += items(batch)
        return self(batch)

    def validation_step(self, batch):
        self.items["validate"] += items(batch)

    def test_step(self, batch):
        self.items["test"] += items(batch)

    def predict_step(self, batch):
        return items(batch)


def trainer(**options):
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"], False)
    return lightning.Trainer(**{"accelerator": "cpu", "num_sanity_val_steps": 0, **quiet, **options})


def check_once_each(seen, world_size):
    shares = [seen] * world_size
    if world_size > 1:
        dist.all_gather_object(shares, seen)
    assert sorted(item for share in shares for item in share) == list(range(10))


def under_trainer(loader, world_size):
    model = Recorder()
    runner = trainer(max_epochs=1, devices=world_size, strategy="ddp" if world_size > 1 else "auto")
    runner.fit(model, loader, loader)
    runner.test(model, loader, verbose=False)
    predicted = [item for each in runner.predict(model, loader) for item in each]
    for seen in (model.items["train"], model.items["validate"], model.items["test"], predicted):
        check_once_each(seen, world_size)


def by_hand(loader, world_size, model, backward):
    seen = []
    for batch in loader:
        backward(model(batch))
        seen += items(batch)
    check_once_each(seen, world_size)


def under_fabric(loader, world_size):
    fabric = lightning.Fabric(accelerator="cpu", strategy="ddp" if world_size > 1 else "auto", devices=world_size)
    fabric.launch()
    by_hand(fabric.setup_dataloaders(loader), world_size, fabric.setup(Recorder()), fabric.backward)


def under_accelerate(loader, world_size):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    assert accelerator.num_processes == world_size
    model, loader = accelerator.prepare(Recorder(), loader)
    accelerator.register_for_checkpointing(loader)
    by_hand(loader, world_size, model, accelerator.backward)


def check_that_only_a_trainer_shares():
    def has_all(loader):
        return len(loader) == 3 and sorted(item for batch in loader for item in items(batch)) == list(range(10))

    make, options = LOADERS["nodes"], {"max_epochs": 1, "devices": 2, "strategy": "ddp"}
    loader, model = make(), Recorder()
    trainer(**options).fit(Recorder(), loader)
    assert loader.state_dict()["world_size"] == 2  # a checkpoint saved now resumes on two ranks
    if dist.get_rank() == 0:  # no collective call, or this would hang
        assert all(map(has_all, [loader, make()]))
    trainer(use_distributed_sampler=False, **options).fit(model, make())
    assert sorted(model.items["train"]) == list(range(10))
    fabric = lightning.Fabric(accelerator="cpu", strategy="ddp", devices=2)
    fabric.launch()
    assert has_all(fabric.setup_dataloaders(make(), use_distributed_sampler=False))
    with pytest.raises(ValueError, match="use_distributed_sampler=False"):
        trainer(**options).fit(model, gnnpipe.NodeLoader(GRAPH, range(dist.get_rank(), 10, 2), [2]))


def pyg_loaders(**options):
    from torch_geometric.data import Data

    from gnnpipe.interop import LinkNeighborLoader, NeighborLoader

    data = Data(edge_index=torch.stack([torch.arange(10), torch.arange(10).roll(1)]), num_nodes=10)
    options = {"batch_size": 3, "shuffle": True, "distributed": True, **options}
    return [kind(data, [2], **options) for kind in (NeighborLoader, LinkNeighborLoader)]


def check_pyg_loaders(built_early):
    from accelerate import Accelerator

    for loader in built_early + pyg_loaders():
        by_hand(loader, 2, Recorder(), torch.Tensor.backward)
        under_trainer(loader, 2)
        under_fabric(loader, 2)
    for loader in pyg_loaders(batch_size=1):  # Accelerate fills a last step up by itself
        by_hand(Accelerator(cpu=True).prepare(loader), 2, Recorder(), torch.Tensor.backward)
    loader.collate_fn = list
    with pytest.raises(ValueError, match="pass a DistributedSampler"):
        iter(loader)


if __name__ == "__main__":
    faulthandler.dump_traceback_later(120, exit=True)  # a hang fails, and says where
    runs = [(run, make()) for run in (under_trainer, under_fabric, under_accelerate) for make in LOADERS.values()]
    of_pyg = pyg_loaders() if find_spec("torch_geometric") else []
    method = sys.argv[1].removeprefix("--init-method=")
    dist.init_process_group("gloo", method, rank=int(os.environ["RANK"]), world_size=2)
    for run, built_early in runs:
        run(built_early, 2)
    check_that_only_a_trainer_shares()
    if of_pyg:
        check_pyg_loaders(of_pyg)
    print("checked", flush=True)
    dist.barrier()
    os._exit(0)  # destroying a gloo group just after a collective can deadlock
