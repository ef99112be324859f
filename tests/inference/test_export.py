import json
import shutil

import numpy as np
import pytest
from PIL import Image

from kneeoa import Grader
from tests.support import knee, kneeoa


@pytest.mark.parametrize("mirror", [False, True])
def test_plain_onnx_runtime_gives_the_same_probabilities(run, tmp_path, mirror):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = shutil.copytree(run / "model", tmp_path / "model")
    card = json.loads((model / "model.json").read_text())
    card["preprocessing"]["locate"], card["mirror"] = "never", mirror
    (model / "model.json").write_text(json.dumps(card))
    for _ in range(1 + mirror):  # It replaces its own file.
        assert kneeoa("export", model, "--task=3class", "--out", tmp_path / "m.onnx") == 0
    images = np.stack([knee(n, n, 48).clip(30, 170 + 2 * n) for n in range(5)])
    images = np.concatenate([images, images[..., ::-1]])
    for n, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{n}.png")
    wanted = [g.probabilities for g in Grader(model, task="3class").grade(tmp_path)]
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (found,) = session.run(None, {"image": images.astype(np.float32) * 16})
    assert found == pytest.approx(np.array(wanted), abs=1e-5)
    assert np.ptp(found, axis=0).max() > 0.3
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"])[0] == "KL0-2"
    assert b"site-packages" not in (tmp_path / "m.onnx").read_bytes()


@pytest.mark.parametrize("name", ["other.onnx", "labels.csv"])
def test_out_never_replaces_another_file(name, run, tmp_path):
    (tmp_path / name).write_text("precious")
    assert kneeoa("export", run, "--out", tmp_path / name) == 1
    assert (tmp_path / name).read_text() == "precious"
