import shutil

import numpy as np
import pytest
import torch

from kneeoa.models.bundle import load_bundle, save_bundle
from kneeoa.training.teachers import Teachers
from kneeoa.training.transforms import Augmenter
from tests.runs.test_resume import fail_at_checkpoint
from tests.support import knee, kneeoa, metrics, other_knees, same_weights, train


def test_targets_blend_the_label_with_calibrated_answers(run):
    bundle, images = load_bundle(run), torch.randn(2, 1, 32, 48)
    taught = (bundle.network(images) / bundle.temperature).softmax(1).detach()
    targets = Teachers([bundle, bundle], 0.75)(images, torch.tensor([0, 4]))
    torch.testing.assert_close(targets, 0.75 * taught + 0.25 * torch.eye(5)[[0, 4]])


def test_teachers_see_the_same_pose_without_the_damage():
    plain, rough = Augmenter(0), Augmenter(0, look=1, handling=1)
    for position in range(20):
        student, teacher = rough.pair(knee(), position)
        np.testing.assert_array_equal(teacher, plain(knee(), position))
        np.testing.assert_array_equal(student, rough.pair(knee(), position)[0])
        assert student.shape == teacher.shape and (student != teacher).any()


def test_a_student_learns_from_its_teacher_and_inherits_what_that_saw(run, knees, tmp_path, capsys):
    data = other_knees(tmp_path / "other", 3, 160)
    for low, high in ("04", "13"):  # These labels would teach the opposite.
        train_folder = data / "train"
        (train_folder / low).rename(train_folder / "swap")
        (train_folder / high).rename(train_folder / low)
        (train_folder / "swap").rename(train_folder / high)
    options = [f"data.source={data}", f"loss.teachers={run}", "loss.teacher_share=1"]
    options += ["optim.lr=0.005", "trainer.max_epochs=4", "data.epoch_passes=6", "stopping=none"]
    assert train(tmp_path / "student", *options) == 0
    assert metrics(tmp_path / "student")["val"]["qwk"] > 0.5
    out = ["--out", tmp_path / "out", "--split", "all"]
    assert kneeoa("evaluate", knees / "train", "--model", tmp_path / "student", *out) == 1
    assert "This is no test" in capsys.readouterr().err
    assert str(run) not in (tmp_path / "student/model/model.json").read_text()


def test_resume_needs_the_same_teacher(run, knees, tmp_path, capsys):
    teacher = shutil.copytree(run / "model", tmp_path / "teacher")
    options = [f"data.source={knees}", f"loss.teachers=[{teacher}]", "trainer.max_epochs=2"]
    options += ["data.size=96", "data.band=[48,197]", "data.augment.handling=0.5"]
    assert train(tmp_path / "unbroken", *options) == 0
    with pytest.MonkeyPatch.context() as patch:
        fail_at_checkpoint(2, patch)
        assert train(tmp_path / "run", *options) == 1
    bundle = load_bundle(teacher)
    bundle.weights["front_end.position"] += 1e-7
    save_bundle(bundle, teacher)
    assert kneeoa("train", f"resume={tmp_path / 'run'}") == 1
    assert "A teacher has changed" in capsys.readouterr().err
    shutil.copytree(run / "model", teacher, dirs_exist_ok=True)
    assert kneeoa("train", f"resume={tmp_path / 'run'}") == 0
    assert same_weights(tmp_path / "unbroken", tmp_path / "run")


@pytest.mark.parametrize(
    ("override", "message"),
    [("task=oa", "has task 5class, not oa"), ("data.framing=whole", "sees other rows")],
)
def test_a_teacher_of_something_else_is_refused(override, message, run, tmp_path, capsys):
    assert train(tmp_path / "run", f"loss.teachers={run}", override) == 1
    assert message in capsys.readouterr().err
