import argparse
import http.server
import threading

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from omegaconf import OmegaConf
from safetensors.torch import save_file

from kneeoa.errors import UserError
from kneeoa.models import hub
from kneeoa.models.architecture import Architecture, Transformer
from kneeoa.models.bundle import load_bundle
from kneeoa.models.network import Network
from kneeoa.models.weights import find_weights
from kneeoa.tasks import load_task

FIVE = load_task("5class")


def loaded(weights, backbone="auto", task=FIVE, shape=(48, 48)):
    found = find_weights(str(weights), backbone)
    network = Network(Architecture(found.backbone, len(task.classes), shape, Transformer()))
    return network.eval(), found.load_into(network, task)


@pytest.fixture(scope="module")
def densenet121():
    torch.manual_seed(0)
    source = timm.create_model("densenet121").eval()
    for name, tensor in source.state_dict().items():
        if "norm" in name and tensor.ndim:
            tensor += 0.2 * torch.rand_like(tensor)
    return source


@pytest.mark.parametrize("how", ["timm name", "safetensors", "torchvision"])
def test_growth_keeps_every_feature_of_densenet121(densenet121, how, tmp_path, monkeypatch):
    state, weights = densenet121.state_dict(), tmp_path / "w.safetensors"
    save_file(state, weights)
    if how == "timm name":
        monkeypatch.setattr(hub, "fetch", lambda name: tmp_path / "w.safetensors")
        weights = "densenet121.ra_in1k"
    elif how == "torchvision":
        weights = tmp_path / "w.pth"
        torch.save({k.replace(".norm1.", ".norm.1."): v for k, v in state.items()}, weights)
    network, origin = loaded(weights)
    assert origin.endswith("grown into densenet169")
    assert str(tmp_path) not in origin
    images = torch.randn(2, 1, 64, 64)
    with torch.no_grad():
        old = densenet121.forward_features(images.expand(-1, 3, -1, -1))
        new = network.backbone.forward_features(images)
    assert new.shape[1] == 1664
    assert old.std() > 0.01
    torch.testing.assert_close(torch.cat([new[:, :512], new[:, 640:1152]], 1), old)


def test_a_model_folder_gives_all_weights_but_another_tasks_head(run):
    parent = load_bundle(run).network.eval()
    images = torch.randn(2, 1, 32, 48)
    assert torch.equal(loaded(run / "model", shape=(32, 48))[0](images), parent(images))
    other, _ = loaded(run / "model", task=load_task("oa"), shape=(64, 64))
    assert torch.equal(other.backbone.conv1[0].weight, parent.backbone.conv1[0].weight)
    assert torch.equal(other.front_end.project.weight, parent.front_end.project.weight)
    assert other(torch.randn(1, 1, 64, 64)).shape == (1, 2)


def test_weights_of_another_architecture_are_refused(tmp_path):
    save_file(timm.create_model("test_resnet").state_dict(), tmp_path / "w.safetensors")
    with pytest.raises(UserError, match="do not fit test_convnext"):
        loaded(tmp_path / "w.safetensors", "test_convnext")


@pytest.mark.parametrize(("answers", "cause"), [(True, "answered 403"), (False, "Timeout")])
def test_unreachable_weights_name_the_cause_and_the_alternatives(answers, cause, monkeypatch):
    released = threading.Event()

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(403) if answers else released.wait(10)

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/weights"
    monkeypatch.setattr(huggingface_hub, "hf_hub_url", lambda *names: url)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *names: None)
    monkeypatch.setattr(hub, "TIMEOUT_SECONDS", 5 if answers else 0.2)
    try:
        with pytest.raises(UserError, match=f"(?s)densenet169.tv_in1k.*{cause}.*densenet121"):
            find_weights("auto")
    finally:
        released.set()
        server.shutdown()


def test_a_lightning_checkpoint_with_a_prefix_and_foreign_objects(tmp_path):
    source = timm.create_model("test_resnet", in_chans=1, num_classes=5).state_dict()
    settings = [argparse.Namespace(lr=1), OmegaConf.create({"a": [1]}), np.float64(1), tmp_path]
    state = {f"model.net.{name}": value for name, value in source.items()}
    torch.save({"state_dict": state, "hyper_parameters": settings}, path := tmp_path / "a.ckpt")
    network = Network(Architecture("test_resnet", 5, (32, 32), None))
    find_weights(str(path), "test_resnet").load_into(network, load_task("5class"))
    assert torch.equal(network.backbone.layer4[0].conv1.weight, source["layer4.0.conv1.weight"])
    torch.save({"state_dict": state | {f"ema.{k}": v for k, v in source.items()}}, path)
    with pytest.raises(UserError, match=r"several networks, under model.net. and ema."):
        find_weights(str(path), "test_resnet").load_into(network, load_task("5class"))
