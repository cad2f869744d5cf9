"""The loaders under Lightning's Trainer, on the real package."""

import pytest

pytest.importorskip("lightning")

from lightning.pytorch.callbacks import ModelCheckpoint

from tests.loading.common import contents
from tests.loading.trainers import LOADERS, Recorder, trainer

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


@pytest.mark.parametrize("kind", ["nodes", "links", "budget"])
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
