"""The loaders under Lightning's Trainer, Fabric and Accelerate, on the real packages."""

import sys

import pytest
import torch

pytest.importorskip("lightning")

from lightning import Fabric
from lightning.pytorch.callbacks import ModelCheckpoint

import gnnpipe
from benchmarks.stores import torchrun
from gnnpipe.loading.transfer import tensors_in
from tests.loading.common import BUYS, contents, paths, random_graph, shop
from tests.loading.trainers import LOADERS, Recorder, items, trainer, under_accelerate, under_fabric

# Lightning's remarks on how these tests are set up, and its use of what torch has deprecated.
pytestmark = pytest.mark.filterwarnings(
    "ignore:Be aware that when using `ckpt_path`",
    "ignore::FutureWarning",
    "ignore::DeprecationWarning",
    "ignore:Checkpoint directory",
    "ignore:You defined a `validation_step`",
)


@pytest.mark.parametrize("make", LOADERS.values(), ids=LOADERS)
def test_fit_validate_test_and_predict_see_each_item_once(make):
    model, by_hand = Recorder(), make()
    trainer(max_epochs=2).fit(model, make(), make())
    assert model.batches == contents(by_hand) + contents(by_hand)
    assert sorted(model.items["train"]) == sorted(model.items.pop("validate")) == sorted([*range(10)] * 2)
    trainer().validate(model, make(), verbose=False)
    trainer().test(model, make(), verbose=False)
    predicted = [item for items in trainer().predict(model, make()) for item in items]
    assert sorted(model.items["validate"]) == sorted(model.items["test"]) == sorted(predicted) == list(range(10))


@pytest.mark.parametrize("kind", ["nodes", "links", "budget", "parts"])
@pytest.mark.parametrize("when", ["after fit", "epoch's end", "after validation", "every step"])
def test_resumes_exactly(kind, when, tmp_path):
    make, whole = LOADERS[kind], Recorder()
    steps = len(make())
    saving = {"every_n_train_steps": 1} if when == "every step" else {}
    validation = [make()] if when == "after validation" else []
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **saving)
    trainer(max_epochs=4, callbacks=[saver], enable_checkpointing=True).fit(whole, make(), *validation)
    assert len(whole.batches) == 4 * steps
    if when == "after fit":
        first = trainer(max_epochs=2)
        first.fit(Recorder(), make())
        first.save_checkpoint(tmp_path / f"step={2 * steps}.ckpt")
    for step in (steps + 1, 2 * steps) if saving else [2 * steps]:
        resumed = Recorder()
        trainer(max_epochs=4).fit(resumed, make(), *validation, ckpt_path=tmp_path / f"step={step}.ckpt")
        assert resumed.batches == whole.batches[step:]


def test_a_loader_without_a_seed_resumes_with_new_epochs(tmp_path):
    def make():
        return gnnpipe.NodeLoader(random_graph(), range(20), [2], batch_size=10, shuffle=True)

    first, resumed, run = Recorder(), Recorder(), trainer(max_epochs=2)
    torch.manual_seed(0)  # as a restarted program would
    run.fit(first, make())
    run.save_checkpoint(tmp_path / "last.ckpt")
    torch.manual_seed(0)
    trainer(max_epochs=4).fit(resumed, make(), ckpt_path=tmp_path / "last.ckpt")
    assert sorted(resumed.items["train"]) == sorted([*range(20)] * 2)
    assert not any(batch in first.batches for batch in resumed.batches)


@pytest.mark.parametrize("kind", ["nodes", "typed", "links", "graphs", "budget"])
def test_log_weighs_a_batch_by_its_items(kind):
    class Logging(Recorder):
        def validation_step(self, batch):
            self.log("mean", torch.tensor(items(batch)).float().mean())

    assert trainer().validate(Logging(), LOADERS[kind](), verbose=False) == [{"mean": pytest.approx(4.5)}]


def loaders_with_floats():
    graph, typed, members = random_graph(), shop(), paths([2, 3])
    for each in (graph, typed[BUYS], *members):
        each.weight, each.edata["f"] = torch.rand(each.num_edges, requires_grad=True), torch.rand(each.num_edges)
    return [
        gnnpipe.NodeLoader(graph, range(9), [2, 2], x="x", edge_x="f", seed=0),
        gnnpipe.NodeLoader(typed, {"item": range(4)}, [2], x="x", seed=0),
        gnnpipe.LinkLoader(graph, graph.edge_index[:, :9], [2], x="x", seed=0),
        gnnpipe.GraphLoader(members),
        gnnpipe.GraphLoader([(member, torch.ones(1)) for member in members]),
        gnnpipe.GraphLoader([typed, typed]),
        gnnpipe.SubgraphLoader(graph, draw="walks", num_steps=1),
        gnnpipe.SubgraphLoader(typed, draw="nodes", num_steps=1),
    ]


@pytest.mark.parametrize(("precision", "dtype"), [("64-true", torch.float64), ("bf16-true", torch.bfloat16)])
def test_precision_plugins_cast_every_float_and_nothing_else(precision, dtype):
    plugin = trainer(precision=precision).precision_plugin
    for (batch,) in loaders_with_floats():
        before, after = tensors_in(batch), tensors_in(plugin.convert_input(batch))
        assert torch.float32 in {tensor.dtype for tensor in tensors_in(batch)}
        assert any(tensor.requires_grad for tensor in after)
        for old, new in zip(before, after, strict=True):
            expected = old.to(dtype) if old.is_floating_point() and old.numel() else old
            assert new.numel() == 0 or (new.dtype == expected.dtype and new.equal(expected))


@pytest.mark.parametrize("precision", ["64-true", "bf16-true", "bf16-mixed"])
def test_a_model_trains_in_every_precision(precision):
    class Sage(Recorder):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(2, 1)

        def training_step(self, mb):
            (block,) = mb.blocks
            return self.linear(gnnpipe.aggregate(block, mb.x + block.edata["f"].mean(), "mean")).mean()

    graph, model = random_graph(), Sage()
    graph.weight, graph.edata["f"], before = torch.rand(400), torch.rand(400), model.linear.bias.item()
    trainer(max_epochs=1, precision=precision).fit(model, gnnpipe.NodeLoader(graph, range(9), [2], x="x", batch_size=3))
    assert model.linear.bias.item() == pytest.approx(before - 0.3, abs=0.02)


def test_trainers_move_every_tensor():
    operations = pytest.importorskip("accelerate.utils.operations")
    for (batch,) in loaders_with_floats():
        for move in (Recorder().transfer_batch_to_device, operations.send_to_device):
            assert all(tensor.is_meta for tensor in tensors_in(move(batch, torch.device("meta"), 0)))


@pytest.mark.parametrize("run", [under_fabric, under_accelerate])
def test_fabric_and_accelerate_on_one_rank(run):
    pytest.importorskip("accelerate")
    for make in LOADERS.values():
        run(make(), 1)


def test_fabric_keeps_a_resumed_place():
    whole, resumed = LOADERS["nodes"](), LOADERS["nodes"]()
    whole.set_epoch(2)
    batches = iter(whole)
    next(batches)
    resumed.load_state_dict(whole.state_dict())
    wrapped = Fabric(accelerator="cpu").setup_dataloaders(resumed)
    assert contents(wrapped) + contents(wrapped) == contents(batches) + contents(whole)
    assert not isinstance(resumed, torch.utils.data.DataLoader)


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_every_trainer_on_two_ranks():
    pytest.importorskip("accelerate")
    assert torchrun(2, "-m", "tests.loading.trainers").count("checked") == 2
