import pytest
import timm
import torch

from kneeoa.models.architecture import Architecture, Transformer
from kneeoa.models.front_end import FrontEnd, patch_count
from kneeoa.models.network import Network


def test_eq_1():
    assert patch_count(224, 224, 16) == 196
    assert FrontEnd((160, 224), 16, 96, 1, 3).position.shape == (1, 140, 96)
    with pytest.raises(ValueError, match="do not tile"):
        patch_count(100, 224, 16)


def test_front_end_starts_as_the_identity_and_adds_each_token_to_its_own_patch():
    torch.manual_seed(0)
    front_end, images = FrontEnd((32, 48), 16, 24, 1, 3), torch.randn(2, 1, 32, 48)
    assert torch.equal(front_end(images), images)
    torch.nn.init.normal_(front_end.project.weight)
    front_end.blocks = torch.nn.Sequential()
    changed = images.clone()
    changed[..., 16:, 16:32] += torch.randn(16, 16)
    moved = (front_end(changed) - changed) - (front_end(images) - images)
    by_patch = torch.nn.functional.avg_pool2d(moved.abs(), 16)[0, 0] > 1e-4
    assert by_patch.tolist() == [[False, False, False], [False, True, False]]


def test_the_backbone_is_timms_densenet169_with_dropout_in_every_dense_layer():
    ours = Network(Architecture("densenet169", 5, (64, 64), None, 0.2))
    stock = timm.create_model("densenet169", in_chans=1, num_classes=5, proj_drop_rate=0.2)
    stock.load_state_dict(ours.backbone.state_dict())
    images, outputs = torch.randn(2, 1, 64, 64), []
    for seed, network in ((0, ours), (0, stock), (1, ours)):
        torch.manual_seed(seed)
        outputs.append(network(images))
    assert torch.allclose(outputs[0], outputs[1], atol=1e-5)
    assert not torch.allclose(outputs[0], outputs[2], atol=1e-3)


def test_frozen_stages_keep_weights_and_statistics():
    network = Network(Architecture("test_resnet", 5, (32, 32), Transformer()))
    network.freeze(2)
    network.train()(torch.randn(4, 1, 32, 32)).sum().backward()
    learning = [all(p.grad is not None for p in stage) for stage in network.stages()]
    assert learning == [False, False, True, True, True, True]
    assert network.front_end.project.weight.grad.abs().sum() > 0
    assert network.backbone.layer1[0].bn1.num_batches_tracked == 0
    assert network.backbone.layer2[0].bn1.num_batches_tracked == 1
