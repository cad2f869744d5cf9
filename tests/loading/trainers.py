"""A model that records what trainers show it, and a loader of every kind over ten items. Run it on two ranks."""

import faulthandler
import os
import sys
from collections import defaultdict

import lightning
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
COMMON = {"shuffle": True, "seed": 0, "distributed": True}
SAMPLED = {"x": "x", "batch_size": 4, **COMMON}
LOADERS = {
    "nodes": lambda: gnnpipe.NodeLoader(GRAPH, range(10), [2], **SAMPLED),
    "typed": lambda: gnnpipe.NodeLoader(SHOP, {"user": range(7), "item": range(3)}, [2], **SAMPLED),
    "links": lambda: gnnpipe.LinkLoader(GRAPH, GRAPH.edge_index[:, :10], [2], **SAMPLED),
    "graphs": lambda: gnnpipe.GraphLoader(paths(SIZES), batch_size=4, **COMMON),
    "budget": lambda: gnnpipe.GraphLoader(paths(SIZES), max_nodes=13, **COMMON),
}


def items(batch):
    if isinstance(batch, gnnpipe.Batch):
        return batch.gdata["i"].tolist()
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
        self.batches += contents([batch])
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
    by_hand(loader, world_size, fabric.setup(Recorder()), fabric.backward)


def under_accelerate(loader, world_size):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    assert accelerator.num_processes == world_size
    model, loader = accelerator.prepare(Recorder(), loader)
    accelerator.register_for_checkpointing(loader)
    by_hand(loader, world_size, model, accelerator.backward)


if __name__ == "__main__":
    faulthandler.dump_traceback_later(120, exit=True)  # a hang fails, and says where
    built_early = [make() for make in LOADERS.values()]
    method = sys.argv[1].removeprefix("--init-method=")
    dist.init_process_group("gloo", method, rank=int(os.environ["RANK"]), world_size=2)
    for run in (under_trainer, under_fabric, under_accelerate):
        for loader in built_early:
            run(loader, 2)
    print("checked", flush=True)
    dist.barrier()
    os._exit(0)  # destroying a gloo group just after a collective can deadlock
