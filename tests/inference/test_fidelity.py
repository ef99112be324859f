"""What is scored is what was trained, also after an edit to kneeoa."""

import shutil

import numpy as np
import pytest
import torch

from kneeoa import Grader, UserError
from kneeoa.inference import fidelity
from kneeoa.models.bundle import SHIPPED_MODEL, load_bundle, witness_input
from kneeoa.models.network import Network
from tests.support import train


def reverse_the_classes(patch):
    forward = Network.forward
    patch.setattr(Network, "forward", lambda self, images: forward(self, images).flip(1))


def test_an_edited_network_is_not_scored_by_the_shipped_graph(monkeypatch):
    bundle, exported = load_bundle(SHIPPED_MODEL), []
    images = -witness_input(bundle.architecture.shape)
    assert fidelity.faithful_model(bundle, bundle.network, images, "cpu").bundle.graph is None
    reverse_the_classes(monkeypatch)
    # Exporting DenseNet169 takes a minute, so a small network stands in for it from there on.
    small = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(images.size, 5)).requires_grad_(
        False
    )
    export = fidelity.faithful_graph
    monkeypatch.setattr(
        fidelity, "faithful_graph", lambda network, x: exported.append(network) or export(small, x)
    )
    model = fidelity.faithful_model(bundle, bundle.network, images, "cpu")
    assert exported == [bundle.network]
    np.testing.assert_allclose(model.forward(images), small(torch.tensor(images)), atol=1e-5)


def test_a_model_is_refused_under_other_code_than_trained_it(tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        reverse_the_classes(patch)
        assert train(tmp_path / "run") == 0
        Grader(tmp_path / "run")
    with pytest.raises(UserError, match="no longer computes"):
        Grader(tmp_path / "run")


@pytest.mark.parametrize("name", ["model.safetensors", "fingerprints.txt"])
def test_a_file_with_its_end_zeroed_is_refused(name, run, tmp_path):
    folder = shutil.copytree(run / "model", tmp_path / "model")
    (folder / name).write_bytes((folder / name).read_bytes()[:-500] + bytes(500))
    with pytest.raises(UserError, match=f"{name} does not match its checksum"):
        Grader(folder)
