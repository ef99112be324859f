"""What several test files share."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import torch
from PIL import Image
from pydicom.uid import DigitalXRayImageStorageForPresentation, generate_uid
from safetensors.torch import load_file

from kneeoa import cli
from kneeoa.data.phantoms import MARKER, draw_knee, write_phantoms
from kneeoa.imaging import films

ROOT = Path(__file__).parents[1]
TINY = {
    "model.backbone": "test_resnet",
    "model.weights": "none",
    "data.size": 48,
    "data.min_steps": 1,
    "data.epoch_passes": 1,
    "data.phantoms": 100,
    "optim.warmup_steps": 2,
    "trainer.max_epochs": 1,
    "trainer.accelerator": "cpu",
    "trainer.precision": "32-true",
    "report.pages": "false",
}


def tiny(*overrides):
    given = {override.partition("=")[0] for override in overrides}
    return [*(f"{key}={value}" for key, value in TINY.items() if key not in given), *overrides]


def kneeoa(*arguments):
    return cli.main([str(argument) for argument in arguments])


def train(folder, *overrides):
    return kneeoa("train", *tiny(*overrides, f"hydra.run.dir={folder}"))


def sweep(folder, *overrides):
    return kneeoa("train", "-m", *tiny(*overrides, f"hydra.sweep.dir={folder}"))


def start(*arguments, env=(), **options):
    """`python train.py` in a process of its own."""
    command = [sys.executable, str(ROOT / "train.py"), *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, env={**os.environ, **dict(env)}, **pipes, **options)


def files_decoded(monkeypatch):
    """A list that grows by each file that is decoded from now on."""
    read, decode = [], films.read_with_layout
    monkeypatch.setattr(films, "read_with_layout", lambda p, *a: read.append(p) or decode(p, *a))
    return read


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def same_weights(*runs):
    a, b = (load_file(run / "model" / "model.safetensors") for run in runs)
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def other_knees(folder, seed, count=60):
    """Phantoms that share no image and no id with any others."""
    write_phantoms(folder, count, seed)
    (folder / MARKER).unlink()
    for path in [*folder.rglob("*.png")]:
        path.rename(path.with_name(f"{seed}{path.name[1:]}"))
    return folder


def knee(seed=0, grade=2, size=128):
    return draw_knee(grade, np.random.default_rng(seed), size)


def write_dicom(path, pixels, photometric="MONOCHROME2", bits=None, syntax=None, **tags):
    film = pydicom.Dataset()
    film.SOPClassUID, film.SOPInstanceUID = DigitalXRayImageStorageForPresentation, generate_uid()
    film.set_pixel_data(pixels, photometric, bits or 8 * pixels.itemsize)
    if syntax:
        film.compress(syntax)
    for name, value in tags.items():
        setattr(film, name, value)
    path.parent.mkdir(parents=True, exist_ok=True)
    film.save_as(path, enforce_file_format=True)
    return path


def film(*knees, size=(500, 640), side=150):
    """A dark picture with each knee in its own column. Returns it with their boxes."""
    picture, boxes = np.full(size, 12, np.uint8), []
    for index, pixels in enumerate(knees):
        left = round(size[1] * (index + 0.5) / len(knees) - side / 2)
        top = size[0] // 2 - side // 2 + 20 * index
        picture[top : top + side, left : left + side] = Image.fromarray(pixels).resize((side, side))
        boxes.append((left, top, left + side, top + side))
    return picture, boxes
