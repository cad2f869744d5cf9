"""The replacement loaders under Lightning's Trainer."""

import pytest
import torch

from tests.interop.inputs import peer
from tests.interop.test_pyg_loaders import LinkNeighborLoader, NeighborLoader, interop, plain, pyg

lightning = peer("lightning")

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
BOTH = pytest.mark.parametrize("kind", [NeighborLoader, LinkNeighborLoader])


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = pyg.nn.SAGEConv(2, 1), []

    def training_step(self, batch):
        self.seen.append((self.current_epoch, batch.input_id.tolist(), batch.e_id.tolist()))
        return self.layer(batch.x, batch.edge_index).square().mean()

    def validation_step(self, batch):
        self.log("inputs", float(len(batch.input_id)), reduce_fx="sum", batch_size=1)

    test_step = validation_step

    def predict_step(self, batch):
        return batch.input_id

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(accelerator="cpu", enable_checkpointing="callbacks" in options, **quiet, **options)


@BOTH
def test_every_stage_runs(kind):
    data, model, run = plain(30, 30), Model(), trainer(max_epochs=1, precision="bf16-mixed")
    loader = kind(data, [2], batch_size=8, num_workers=2)
    run.fit(model, kind(data, [2], batch_size=8, shuffle=True), loader)
    assert sorted(index for _, inputs, _ in model.seen for index in inputs) == list(range(30))
    assert run.validate(model, loader, verbose=False) == run.test(model, loader, verbose=False) == [{"inputs": 30}]
    assert torch.cat(run.predict(model, loader)).tolist() == list(range(30))


def test_predicting_keeps_the_options_of_a_loader():
    class Predicting(Model):
        def predict_step(self, batch):
            return (
                batch.edge_label.tolist(),
                batch.edge_label_time.tolist(),
                batch.input_id.tolist(),
                batch.n_id.tolist(),
            )

        def predict_dataloader(self):
            labelled = data.edge_index[:, :2], torch.tensor([0, 1]), torch.tensor([5, 6])
            options = {"neg_sampling": "binary", "time_attr": "time", "input_id": [70, 80], "seed": 0}
            return LinkNeighborLoader(data, [1], *labelled, batch_size=2, **options)

    data, model = plain(), Predicting()
    expected = [model.predict_step(batch) for batch in model.predict_dataloader()]
    assert expected[0][:3] == ([1, 2, 0, 0], [5, 6, 5, 6], [70, 80])
    assert trainer().predict(model, model.predict_dataloader()) == trainer().predict(model) == expected


@pytest.mark.parametrize("order", [{"shuffle": True}, {"sampler": torch.utils.data.RandomSampler(range(30))}])
@pytest.mark.parametrize(
    ("saving", "step"), [({"every_n_epochs": 1}, 8), ({"every_n_train_steps": 2}, 6), ({"every_n_train_steps": 2}, 8)]
)
@pytest.mark.parametrize("seed", [0, None])
def test_a_resumed_run_goes_on_where_it_stopped(seed, saving, step, order, tmp_path):
    def fit(checkpoint, **options):
        torch.manual_seed(1)
        model, loader = Model(), LinkNeighborLoader(data, [2], batch_size=8, seed=seed, **order)
        trainer(max_epochs=4, **options).fit(model, loader, ckpt_path=checkpoint)
        return model.seen

    data = plain(30, 30)
    whole = fit(
        None, callbacks=lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **saving)
    )
    rest = fit(tmp_path / f"step={step}.ckpt")
    if seed is not None:
        assert rest == whole[step:]
    else:  # later epochs draw from torch's generator, which Lightning does not save
        assert rest[: 8 - step] == whole[step:8]
        assert [batch[0] for batch in rest] == [batch[0] for batch in whole[step:]]
        assert not any(batch[1] == before[1] for batch in rest for before in whole[:step])


def test_a_run_of_shortened_epochs_resumes_with_the_next(tmp_path):
    def fit(epochs, checkpoint=None):
        model, run = Model(), trainer(max_epochs=epochs, limit_train_batches=3)
        run.fit(model, NeighborLoader(data, [2], batch_size=8, shuffle=True, seed=0), ckpt_path=checkpoint)
        run.save_checkpoint(tmp_path / "last.ckpt")
        return model.seen

    data = plain()
    assert fit(3) == fit(2) + fit(3, tmp_path / "last.ckpt")


def test_pygs_data_modules_take_our_sampler():
    modules, data = peer("torch_geometric.data.lightning"), plain()
    options = {"batch_size": 8, "pin_memory": False, "eval_loader_kwargs": {"num_neighbors": [0]}}
    sampler = interop.NeighborSampler(data, [2])
    for module in (
        modules.LightningNodeData(
            data, torch.arange(30), input_val_nodes=torch.arange(9), node_sampler=sampler, **options
        ),
        modules.LightningLinkData(
            data, data.edge_index, input_val_edges=data.edge_index[:, :9], link_sampler=sampler, **options
        ),
    ):
        model, run = Model(), trainer(max_epochs=1)
        run.fit(model, module)
        assert run.callback_metrics["inputs"] == 9
        assert all(edges for _, _, edges in model.seen)
        assert [batch.num_edges for batch in module.val_dataloader()] == [0, 0]
