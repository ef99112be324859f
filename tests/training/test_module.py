"""The Lightning parts under a stock Trainer."""

import pickle

import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, TensorDataset

from kneeoa import AdaptiveStopping, KneeDataModule, KneeModule, Macro, Micro, UserError
from tests.own_parts import Net


def trainer(**options):
    return pl.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False, **options)


@pytest.fixture
def data(knees):
    torch.manual_seed(0)
    return KneeDataModule(knees, "3class", size=48, batch_size=4, framing="joint")


def test_fit_test_and_predict_agree(data):
    module, stock = KneeModule(Net(3), "3class", lr=0.01), trainer(max_epochs=2)
    stock.fit(module, data)
    assert stock.num_training_batches == 24
    assert data.batches.position == 2 * 96
    (scores,) = stock.test(module, data)
    guesses = torch.cat(stock.predict(module, data)).argmax(1).tolist()
    right = [g == data.task.label(r.grade) for g, r in zip(guesses, data.records(), strict=True)]
    assert scores["test_accuracy"] == pytest.approx(sum(right) / len(right))
    assert "test_qwk" in scores


def test_the_adaptive_stop_is_one_more_callback(data, monkeypatch):
    monkeypatch.setattr(
        Micro,
        "observe",
        lambda *a: a[0].patience.observe(a[1]) is not None and not a[0]._variances.extend([0]),
    )
    stopping = AdaptiveStopping(Macro(tolerance=9), Micro(interval=2))
    module, stock = KneeModule(Net(3), "3class"), trainer(max_epochs=9, callbacks=[stopping])
    stock.fit(module, data)
    assert "plateaued at epoch 3" in stopping.reason
    assert (module.gce.consumed, module.gce.planned, data.batches.position) == (24, 96, 72)
    assert AdaptiveStopping().macro and AdaptiveStopping().micro
    assert AdaptiveStopping(Macro()).micro is None


def test_plain_loaders_serve_too():
    loader = DataLoader(TensorDataset(torch.randn(12, 1, 16, 16), torch.arange(12) % 5), 4)
    trainer(max_epochs=1).fit(module := KneeModule(Net(5)), loader, loader)
    assert module.gce.planned == module.gce.consumed == 12


def test_mistakes_are_named(data, knees):
    with pytest.raises(UserError, match="has task 5class, but the data 3class"):
        trainer(max_epochs=1).fit(KneeModule(Net(5)), data)
    with pytest.raises(UserError, match=r"gives \(4, 5\), but task 3class needs \(4, 3\)"):
        trainer(max_epochs=1).fit(KneeModule(Net(5), "3class"), data)
    with pytest.raises(UserError, match="Did you mean grade_column"):
        KneeDataModule(knees, grade_colum="KL")
    with pytest.raises(ValueError, match="would skip validation"):
        stock = trainer(max_epochs=1, limit_train_batches=99, callbacks=[AdaptiveStopping()])
        stock.fit(KneeModule(Net(3), "3class"), data)


def test_a_worker_gets_no_copy_of_the_pixels(data):
    data.examples[0]
    sent = pickle.dumps(data.examples)
    assert len(sent) < len(data.dataset.records) * 48**2 / 10
    assert (pickle.loads(sent)[5][0] == data.examples[5][0]).all()
