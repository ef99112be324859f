"""Approximations of the paper's comparators [35] and [24], over a finished run's CNN features.

Both fit an SVM to the images that the run trained on, and choose its C on validation.
"""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from skimage.feature import hog, local_binary_pattern
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from kneeoa.data.records import SPLITS, Record
from kneeoa.evaluation.results import Scored
from kneeoa.models.bundle import load_bundle
from kneeoa.runs import preparation
from kneeoa.runs.fit import create_data
from kneeoa.runs.folder import RunFolder
from kneeoa.tasks import Task
from kneeoa.terminal import progress

Features = dict[str, NDArray[np.float64]]
METHODS = {"cnn-pca-svm": ("cnn",), "cnn-hog-lbp-svm": ("cnn", "hog", "lbp")}


@cache
def _features(run: Path) -> dict[str, tuple[list[Record], Features]]:
    """For each split, its images and each kind of feature, scaled to the same total variance."""
    settings, network = RunFolder(run).read_settings(), load_bundle(run).network.eval()
    dataset = preparation.read_data(preparation.list_data(settings), settings)
    how, stream = (
        dataset.pixels.preprocessing,
        create_data(dataset, settings.task, settings.data, settings.seed, []).batches.stream,
    )
    members = {split: dataset.indices(split) for split in SPLITS}
    members["train"] = sorted({draw.image for draw in stream.take(0, stream.pass_size)})

    @torch.inference_mode()
    def describe(square: NDArray[np.uint8]) -> Features:
        image = network.front_end(torch.from_numpy(how.to_input(square))[None])
        patterns = local_binary_pattern(how.band(square), 16, 2, "uniform").astype(int)
        return {
            "cnn": network.backbone.forward_features(image).mean((2, 3))[0].numpy(),
            "hog": hog(how.band(square), 9, (16, 16), (2, 2)),
            "lbp": np.bincount(patterns.ravel(), minlength=18) / patterns.size,
        }

    found, scalers = {}, dict[str, StandardScaler]()
    for split, indices in members.items():
        rows = [describe(dataset.pixels[i]) for i in progress(split, len(indices), indices)]
        raw = {kind: np.stack([row[kind] for row in rows]) for kind in rows[0]}
        scalers = scalers or {kind: StandardScaler().fit(values) for kind, values in raw.items()}
        scaled = {k: scalers[k].transform(v) / v.shape[1] ** 0.5 for k, v in raw.items()}
        found[split] = [dataset.records[index] for index in indices], scaled
    return found


def classify(run: Path, task: Task) -> dict[str, Scored]:
    """Each method's answers on the test split."""
    data, answers = _features(run), {}
    y = {split: [task.label(record.grade) for record in data[split][0]] for split in SPLITS}
    for method, kinds in METHODS.items():
        x = {split: np.hstack([data[split][1][kind] for kind in kinds]) for split in SPLITS}
        fitted = [
            make_pipeline(PCA(0.95), SVC(C=c)).fit(x["train"], y["train"]) for c in (0.1, 1, 10)
        ]
        best = fitted[int(np.argmax([model.score(x["val"], y["val"]) for model in fitted]))]
        chosen = np.eye(len(task.classes))[best.predict(x["test"])]
        answers[method] = Scored(task, data["test"][0], chosen)
    return answers
