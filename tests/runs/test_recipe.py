import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from kneeoa import Grader, KneeDataModule
from kneeoa.inference.heatmaps import grad_cam
from kneeoa.runs.stored import read_run
from kneeoa.training.checkpoints import read_checkpoint
from tests.support import knee, train

KEYS = ("data.band", "data.one_side", "data.augment.flip", "model.pool", "model.freeze")
FRAMED = "data.framing=joint"


def settled(folder, *overrides):
    assert train(folder, *overrides) == 0
    return [read_run(folder).settings[key] for key in KEYS]


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("weights") / "resnet.safetensors"
    save_file(timm.create_model("resnet10t", in_chans=1).state_dict(), path)
    return "model.backbone=resnet10t", f"model.weights={path}"


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], [[80, 176], True, False, "avg", 0]),
        (["data.framing=whole"], [[80, 176], False, True, "avg", 0]),
        (["model.mirror=true"], [[80, 176], False, True, "avg", 0]),
        (["data.augment.flip=true"], [[80, 176], False, True, "avg", 0]),
        (["recipe=plain"], [[64, 192], False, True, "avg", 0]),
    ],
)
def test_random_weights_all_learn_and_only_framed_knees_are_turned(tmp_path, overrides, expected):
    assert settled(tmp_path, *overrides) == expected


def test_a_pretrained_network_is_partly_frozen_and_a_child_sees_as_its_parent(tmp_path, pretrained):
    assert settled(tmp_path / "new", *pretrained, "data.size=64")[3:] == ["avgmax", 2]
    settled(tmp_path / "plain", *pretrained, "recipe=plain", "data.size=112", "test=false")
    child = ("model.backbone=auto", f"model.weights={tmp_path / 'plain'}", "test=false")
    assert settled(tmp_path / "child", *child) == [[64, 192], True, False, "avg", 2]


def test_fine_tuning_keeps_a_default_recipe_models_view_and_classifier(tmp_path, pretrained):
    settled(parent := tmp_path / "parent", *pretrained, "data.size=112", "test=false")
    child = ("experiment=finetune", "model.backbone=auto", f"model.weights={parent}", "test=false")
    found = settled(tmp_path / "child", *child, "data.size=112", "optim.lr=1e-12")
    assert found == [[80, 176], True, False, "avgmax", 2]
    old, new = (Grader(tmp_path / name).models[0].bundle for name in ("parent", "child"))
    assert not new.mirror
    name = "backbone.fc.weight"
    assert old.weights[name].any()
    np.testing.assert_allclose(new.weights[name], old.weights[name], atol=1e-7)


def test_a_new_classifier_starts_at_the_shares_and_slows_for_large_features(tmp_path):
    torch.manual_seed(0)
    state, rates = timm.create_model("test_resnet", in_chans=1).state_dict(), []
    for gain in (1, 100):
        last = {k: v * gain for k, v in state.items() if k.startswith("layer4.0.downsample.2.")}
        save_file(state | last, weights := tmp_path / f"{gain}.safetensors")
        options = [f"model.weights={weights}", "optim.lr=1e-12", "data.balance=0"]
        run = tmp_path / str(gain)
        assert train(run, *options, FRAMED) == 0
        rates.append(read_run(run).settings["optim.classifier_rate"])
        groups = read_checkpoint(run / "checkpoints/last.ckpt")["optimizer_states"][0][
            "param_groups"
        ]
        assert groups[-1]["rate"] == (rates[-1] if gain > 1 else 0.03)
    assert rates[0] == 1 and rates[1] < 0.3
    answers = Grader(run).models[0].logits([knee(0, 0, 48), knee(1, 4, 48)])
    np.testing.assert_allclose(np.exp(answers), [[0.3, 0.18, 0.2, 0.18, 0.14]] * 2, atol=0.01)


def test_a_knee_and_its_mirror_image_are_one_picture_to_a_model(run, tmp_path):
    for seed in range(4):
        Image.fromarray(knee(seed, 3, 96)).save(tmp_path / "a.png")
        Image.fromarray(knee(seed, 3, 96)[:, ::-1]).save(tmp_path / "b.png")
        grader = Grader(run, locate=False)
        grades = grader.grade(tmp_path / "a.png", tmp_path / "b.png")
        assert not grader.models[0].bundle.mirror
        assert grades[0].probabilities == pytest.approx(grades[1].probabilities, abs=1e-5)
        heat, mirrored = (grad_cam(grader.models[0], grader.square(g), [3]) for g in grades)
        np.testing.assert_allclose(heat, mirrored[:, ::-1], atol=1e-4)
        assert np.abs(heat - mirrored).max() > 0.01


def test_training_turns_a_knee_as_grading_does(knees):
    still = {"rotate": 0, "shift": (0, 0), "scale": (1, 1), "gamma": 0}
    data = KneeDataModule(knees, size=64, framing="joint", one_side=True, augment=still)
    pixels, draws = data.dataset.pixels, next(iter(data.batches))
    assert 0 < sum(pixels.preprocessing.turns(pixels[d.image]) for d in draws) < len(draws)
    for draw in draws:
        expected = pixels.preprocessing.to_input(pixels[draw.image])
        np.testing.assert_array_equal(data.examples[draw][0], expected)
