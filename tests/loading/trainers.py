"""A model that records what trainers show it, and a loader of every kind over ten items."""

from collections import defaultdict

import lightning
import torch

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

    def training_step(self, batch):
        self.batches += contents([batch])
        self.items["train"] += items(batch)
        return self.weight.square()

    def validation_step(self, batch):
        self.items["validate"] += items(batch)

    def test_step(self, batch):
        self.items["test"] += items(batch)

    def predict_step(self, batch):
        return items(batch)


def trainer(**options):
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"], False)
    return lightning.Trainer(**{"accelerator": "cpu", "num_sanity_val_steps": 0, **quiet, **options})
