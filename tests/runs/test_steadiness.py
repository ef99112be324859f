import numpy as np
import pytest
import torch
from scipy.special import rel_entr, softmax

from kneeoa.models.architecture import Architecture
from kneeoa.models.bundle import load_bundle
from kneeoa.models.network import Network
from kneeoa.training.losses import divergence
from kneeoa.training.module import KneeModule
from tests.support import train


def test_divergence_is_kullback_leiblers_both_ways():
    logits = np.random.default_rng(0).normal(size=(2, 3, 5))
    p, q = softmax(logits, 2)
    wanted = (rel_entr(p, q) + rel_entr(q, p)).sum(1).mean() / 2
    assert float(divergence(*torch.tensor(logits))) == pytest.approx(wanted)


def test_consistency_holds_each_knee_to_its_own_clean_view():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, 5))
    module, images, labels = KneeModule(network), torch.randn(3, 2, 2, 2), torch.tensor([0, 2, 4])
    module.consistency = 3.0
    module.gce.start_epoch(3)
    altered, clean = network(images[:, :1]), network(images[:, 1:])
    plain = torch.nn.functional.cross_entropy((altered + clean) / 2, labels)
    loss = module.training_step((images, labels), 0)
    torch.testing.assert_close(loss, plain + 3 * divergence(altered, clean))


def test_blur_mutes_grain_and_keeps_the_answer_to_an_even_grey():
    torch.manual_seed(0)
    network = Network(Architecture("resnet18", 5, (32, 32), None))
    even, grain = torch.ones(1, 1, 32, 32), torch.tensor(np.indices((32, 32)).sum(0) % 2 - 0.5)
    images = torch.cat([even, grain[None, None].float()])
    before = network.backbone.conv1(images)[..., 8, 8]
    network.blur(1.0)
    after = network.backbone.conv1(images)[..., 8, 8]
    torch.testing.assert_close(after[0], before[0])
    assert after[1].norm() < before[1].norm() / 5


def test_a_steadying_run_keeps_its_blur_and_its_front_end(run, knees, tmp_path):
    options = [f"data.source={knees}", f"model.weights={run}", "trainer.max_epochs=1"]
    options += ["experiment=steady", "model.blur=1", "model.freeze=1"]
    assert train(tmp_path / "run", *options) == 0
    parent, child = (load_bundle(folder).network for folder in (run, tmp_path / "run"))
    parent.blur(1.0)
    torch.testing.assert_close(child.stages()[0], parent.stages()[0])
    torch.testing.assert_close(child.front_end.state_dict(), parent.front_end.state_dict())
    assert not torch.equal(child.classifier.weight, parent.classifier.weight)
