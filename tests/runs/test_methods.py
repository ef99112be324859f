"""The methods table says what the run did."""

import html
import re
import shutil

from tests.support import train


def methods(folder, *overrides):
    assert train(folder, "report.pages=true", *overrides) == 0
    table = (folder / "report.html").read_text().partition("<h2>Methods</h2>")[2]
    return dict(re.findall(r"<th>(.*?)</th><td>(.*?)</td>", html.unescape(table)))


def test_no_splits_no_ids_and_a_cool_down(knees, tmp_path):
    for number, path in enumerate(sorted(knees.rglob("*.png"))):
        (grade := tmp_path / "data" / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, grade / f"film{number}.png")
    options = [
        "stopping.macro.tolerance=9",
        "trainer.max_epochs=20",
        "data.augment.rotate=0",
        "recipe=plain",
    ]
    rows = methods(tmp_path / "run", f"data.source={tmp_path / 'data'}", *options)
    assert rows["Split"].startswith("training, validation, test drawn at random by image")
    assert "given" not in rows["Split"] and "patient" not in rows["Split"]
    assert "falling linearly in the last 1 of 4 epochs" in rows["Optimiser"]
    assert "constant" not in rows["Optimiser"]
    assert "batch size 16, grown to 24" in rows["Sampling"]
    assert "rotation" not in rows["Augmentation"]


def test_a_given_test_and_a_drawn_validation(own_knees, tmp_path):
    shutil.rmtree(own_knees / "val")
    options = ["optim.warmup_steps=0", "model.front_end_epochs=3", r"data.patient_pattern=^(\d+)"]
    rows = methods(tmp_path / "run", f"data.source={own_knees}", *options)
    assert rows["Split"].startswith(
        "test as given; training, validation drawn at random by patient"
    )
    assert "(constant)" in rows["Optimiser"]
    assert "frozen" not in rows["Network"]
