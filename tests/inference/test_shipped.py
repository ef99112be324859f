import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from surgery import drawn

from kneeoa import Grader
from kneeoa.data.pixel_cache import Pixels
from kneeoa.data.sources import read_source
from kneeoa.imaging.boxes import Box
from kneeoa.inference.heatmaps import grad_cam
from kneeoa.inference.model import Model
from kneeoa.models.architecture import Architecture, Transformer
from kneeoa.models.bundle import SHIPPED_MODEL, load_bundle, witness_input
from kneeoa.spreadsheet import read_csv, write_csv
from kneeoa.storage import SHIPPED
from kneeoa.tasks import load_task
from tests.support import film, knee, kneeoa, metrics, train, write_dicom


@pytest.fixture(scope="module")
def grader():
    return Grader(device="cpu")


def beside_a_part(pixels):
    """A film whose left edge cuts through the other knee."""
    return film(knee(5), pixels)[0][:, 128:].copy()


def test_the_package_is_small_and_holds_no_pickle_or_path():
    files = [path for path in SHIPPED.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 45e6
    assert {path.suffix for path in files} == {".bin", ".json", ".onnx", ".safetensors", ".txt"}
    assert not any(b"site-packages" in path.read_bytes() for path in files)


def test_the_graph_computes_the_network_for_any_task():
    shipped, head = load_bundle(SHIPPED_MODEL), "backbone.classifier"
    weights = {k: v[1:4] if k.startswith(head) else v for k, v in shipped.weights.items()}
    weights = {k: v.copy("F") for k, v in weights.items()}  # A run's are channels-last.
    architecture = replace(shipped.architecture, classes=3)
    bundle = replace(shipped, architecture=architecture, weights=weights, task=load_task("3class"))
    model, squares = Model(bundle, "cpu"), [knee(n, n, 224) for n in range(3)]
    logits = model.logits(squares)
    assert "network" not in vars(bundle)
    images = torch.tensor(np.stack([model.preprocessing.to_input(square) for square in squares]))
    with torch.no_grad():
        wanted = (bundle.network(images) + bundle.network(images.flip(3))) / 2
    assert logits == pytest.approx(wanted.numpy(), abs=1e-3)


def test_the_default_recipes_network_has_a_graph():
    architecture = Architecture("densenet169", 3, (96, 224), Transformer(), pool="avgmax")
    shipped = load_bundle(SHIPPED_MODEL)
    weights = {k: v[1:4] if ".classifier." in k else v for k, v in shipped.weights.items()}
    weights["front_end.position"] = weights["front_end.position"][:, :84]
    bundle = replace(shipped, architecture=architecture, weights=weights, task=load_task("3class"))
    logits = Model(bundle, "cpu").forward(image := witness_input(architecture.shape))
    assert "network" not in vars(bundle)
    with torch.no_grad():
        assert logits == pytest.approx(bundle.network(torch.tensor(image)).numpy(), abs=1e-3)


def test_a_lower_precision_moves_probabilities_only_slightly(grader, knees):
    default, bf16, exact = (
        np.array([grade.probabilities for grade in one.grade(knees / "val")])
        for one in (grader, *(Grader(device="cpu", precision=p) for p in ("bf16", "fp32")))
    )
    assert 1e-4 < np.abs(default - exact).mean() < 0.005
    assert np.abs(bf16 - exact).mean() < 0.015 < np.abs(exact - exact.mean(axis=0)).mean() / 3


def test_the_compiled_graph_is_kept_and_may_be_cut_short_or_unwritable(tmp_path, monkeypatch):
    def logits(cache):
        monkeypatch.setenv("KNEEOA_CACHE", str(cache))
        return Model(load_bundle(SHIPPED_MODEL), "cpu", "int8").logits([knee(size=224)]).tolist()

    first, (kept,) = logits(tmp_path), tmp_path.rglob("*.blob")
    written = kept.stat().st_mtime_ns
    assert (logits(tmp_path), kept.stat().st_mtime_ns) == (first, written)
    half = kept.read_bytes()[: kept.stat().st_size // 2]
    kept.unlink()
    kept.write_bytes(half)
    assert logits(tmp_path) == first == logits(kept / "not a folder")


def test_other_weights_do_not_get_the_kept_graph():
    shipped, squares = load_bundle(SHIPPED_MODEL), [knee(size=224)]
    before = Model(shipped, "cpu", "int8").logits(squares)
    shipped.weights["backbone.classifier.bias"] = shipped.linear()[1].astype(np.float32) + 1
    assert Model(shipped, "cpu", "int8").logits(squares) == pytest.approx(before + 1, abs=1e-4)


@pytest.mark.parametrize(("pool", "grades"), [("avg", [3]), ("avg", [0, 1, 2]), ("avgmax", [1, 2])])
def test_a_graphs_heatmap_is_that_of_autograd(pool, grades, monkeypatch):
    bundle = replace(load_bundle(SHIPPED_MODEL), witness=None)
    if pool == "avgmax":
        bundle.architecture = Architecture("densenet169", 5, (96, 224), Transformer(), pool=pool)
        bundle.weights["front_end.position"] = bundle.weights["front_end.position"][:, :84]
        bundle.preprocessing["rows"] = (80, 176)
    model, square = Model(bundle, "cpu"), knee(0, 3, 224)
    heat = grad_cam(model, square, grades)
    assert "network" not in vars(bundle)
    assert np.ptp(heat) > 0.5
    monkeypatch.setattr(model, "unpooled", lambda _: None)
    assert heat == pytest.approx(grad_cam(model, square, grades), abs=2e-3)


def test_predict_needs_no_model_and_loads_no_torch_or_telemetry(tmp_path):
    Image.fromarray(knee()).save(tmp_path / "knee.png")
    code = (
        "import sys, kneeoa.cli;"
        "kneeoa.cli.main(['predict', 'knee.png', '--device=cpu', '--heatmaps=maps']);"
        "print(*(name for name, module in sys.modules.items() if module))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    loaded = {name.split(".")[0] for name in done.stdout.decode().split()}
    assert loaded & {"openvino", "torch", "openvino_telemetry"} == {"openvino"}
    assert (tmp_path / "maps" / read_csv(tmp_path / "grades.csv")[0]["heatmap"]).is_file()


def test_a_negative_and_a_16_bit_copy_get_exactly_the_originals_answers(tmp_path):
    for name, pixels in {"crop": knee(), "film": film(knee(0, 0), knee(1, 4))[0]}.items():
        for kind, copy in enumerate([pixels, 255 - pixels, pixels.astype(np.uint16) * 257]):
            Image.fromarray(copy).save(tmp_path / f"{kind}-{name}.png")
    grades = [grade.probabilities for grade in Grader(device="cpu").grade(tmp_path)]
    assert len({*grades}) == 3
    assert grades == grades[:3] * 3


@pytest.mark.parametrize(
    ("count", "tags", "sides"),
    [
        (2, {}, ["", ""]),
        (2, {"Laterality": "L"}, ["", ""]),
        (2, {"PatientOrientation": ["L", "F"]}, ["R", "L"]),
        (2, {"PatientOrientation": ["R", "F"]}, ["L", "R"]),
        (2, {"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}, ["R", "L"]),
        (1, {"ImageLaterality": "L", "PatientOrientation": ["L", "F"]}, ["L"]),
        (1, {"ImageLaterality": "R", "ImageOrientationPatient": 1}, ["R"]),
        (1, {"ImageLaterality": "B", "PatientOrientation": ["L", "F"]}, [""]),
    ],
)
def test_a_side_is_named_only_where_the_file_does(count, tags, sides, grader, tmp_path):
    path = write_dicom(tmp_path / "left knee.dcm", film(*[knee()] * count)[0], **tags)
    grades = grader.grade(path)
    assert [grade.side for grade in grades] == sides
    assert [grade.place for grade in grades] == (["left", "right"] if count == 2 else [""])


@pytest.mark.parametrize(
    ("other", "tags", "rows"),
    [
        ("part", {}, [("left", "R", "no knee"), ("right", "L", "ok")]),
        ("noise", {"ImageLaterality": "B"}, [("left", "R", "no knee"), ("right", "L", "ok")]),
        ("noise", {}, [("", "", "ok")]),
        ("part", {"ImageLaterality": "L"}, [("", "L", "ok")]),
    ],
)
def test_a_missed_second_knee_gets_a_row(other, tags, rows, tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(20, 20), dtype=np.uint8)
    picture = film(noise, knee())[0] if other == "noise" else beside_a_part(knee())
    path = write_dicom(tmp_path / "film.dcm", picture, PatientOrientation=["L", "F"], **tags)
    assert kneeoa("predict", path, "--out", tmp_path / "g.csv") == len(rows) - 1
    found = read_csv(tmp_path / "g.csv")
    assert [(row["place"], row["side"], row["status"].split(":")[0]) for row in found] == rows


def test_evaluate_says_that_a_second_knee_may_have_been_missed(tmp_path):
    for grade, pixels in ((0, knee(0, 0)), (4, beside_a_part(knee(1, 4)))):
        (tmp_path / f"data/{grade}").mkdir(parents=True)
        Image.fromarray(pixels).save(tmp_path / f"data/{grade}/{grade}.png")
    assert kneeoa("evaluate", tmp_path / "data", "--out", tmp_path / "out") == 0
    found = metrics(tmp_path / "out")
    assert found["notices"] == ["1 images may show a second knee that was not recognised."]
    assert found["test"]["turned_away"] == 0


def test_a_replaced_knee_gets_no_grade_and_screws_do_not_matter(grader, tmp_path):
    def operated(what, seed):
        image = np.float32(knee(seed) / 255)
        return np.uint8(255 * drawn(what, image, Box.of(image), np.random.default_rng(seed)))

    for seed in range(4):
        picture = film(operated("prosthesis", seed), operated("fixation", seed + 9))[0]
        Image.fromarray(picture).save(tmp_path / f"{seed}.png")
    assert [grade.status.split(":")[0] for grade in grader.grade(tmp_path)] == [
        "prosthesis",
        "ok",
    ] * 4

    rows = [
        {"path": "0.png", "KL": n, "place": place} for n, place in enumerate(["left", "right"], 2)
    ]
    write_csv(tmp_path / "labels.csv", rows)
    assert kneeoa("evaluate", tmp_path / "labels.csv", "--out", tmp_path / "out") == 0
    assert metrics(tmp_path / "out")["data"]["turned_away"] == {"prosthesis": 1}
    records = read_source(tmp_path / "labels.csv").records
    assert Pixels(tmp_path, records, grader.models[0].preprocessing).knees == [0, 2]


def test_a_row_and_a_picture_for_each_knee(tmp_path):
    picture, boxes = film(knee(0, 0), knee(1, 4))
    Image.fromarray(picture).save(tmp_path / "both.png")
    Image.fromarray(np.rot90(knee())).save(tmp_path / "turned.png")
    for _ in range(2):  # The second call finds the first one's pictures inside its folder.
        command = [
            "predict",
            tmp_path,
            "--out",
            tmp_path / "g.csv",
            "--heatmaps",
            tmp_path / "maps",
        ]
        assert kneeoa(*command, "--precision=bf16") == 1
    *rows, turned = read_csv(tmp_path / "g.csv")
    found = [
        [int(row[f"box_{edge}"]) for edge in ("left", "top", "right", "bottom")] for row in rows
    ]
    assert np.array(found) == pytest.approx(np.array(boxes), abs=18)
    assert (turned["prediction"], turned["heatmap"]) == ("", "")
    assert sorted(path.name for path in tmp_path.glob("maps/*.png")) == [r["heatmap"] for r in rows]
    assert np.ptp(np.asarray(Image.open(tmp_path / "maps" / rows[0]["heatmap"])), axis=2).max() > 99


def test_fine_tuning_starts_from_the_shipped_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(SHIPPED.parents[1])  # Here, kneeoa is also a folder.
    options = ["model.weights=kneeoa", "model.backbone=auto", "data.phantoms=30", "optim.lr=1e-12"]
    assert train(tmp_path / "run", *options, "data.batch_size=8") == 0
    ours, shipped = load_bundle(tmp_path / "run"), load_bundle(SHIPPED_MODEL)
    for name in ("backbone.classifier.weight", "front_end.project.weight"):
        assert ours.weights[name] == pytest.approx(shipped.weights[name], abs=1e-6)
    assert ours.seen.fingerprints > shipped.seen.fingerprints
    assert metrics(tmp_path / "run")["weights"] == "the shipped model"
    assert json.loads((tmp_path / "run/run.json").read_text())["weights"]["source"] == "kneeoa"


def test_a_mirrored_film_gets_exactly_the_same_probabilities(grader, tmp_path):
    picture = film(knee(0, 1), knee(1, 2), size=(611, 833), side=201)[0]
    for name, pixels in {"a": picture, "b": picture[:, ::-1]}.items():
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    first, second, third, fourth = (grade.probabilities for grade in grader.grade(tmp_path))
    assert (first, second) == (fourth, third) and first != second
