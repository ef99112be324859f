"""Trains the knee locator further, and writes it into the package.

It learns from composites of kneeKL224's training split, and from FracAtlas's films, which it labels
anew every 1000 steps. Phantoms are among the knees, so that the tests can run the locator without
radiographs. scikit-image's sample pictures are among the things that are no knee.

After a kill, the same command continues from the last checkpoint.
"""

import argparse
import os
import pickle
from pathlib import Path
from typing import Any

import cv2
import fracatlas
import numpy as np
import skimage
import torch
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from scenes import Example, Scenes
from ship import halved, write_graph
from timing import ROOT
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import default_collate

from kneeoa.data.phantoms import draw_knee
from kneeoa.data.pixel_cache import Pixels
from kneeoa.data.sources import read_source
from kneeoa.devices import choose_precision, keep_freed_memory
from kneeoa.imaging import locator
from kneeoa.imaging.preprocessing import FRAME, Preprocessing
from kneeoa.models.locator import LocatorNetwork
from kneeoa.parallel import threaded
from kneeoa.runtime import Graph
from kneeoa.storage import replacing, shareable, write_bytes
from kneeoa.terminal import log, progress, speak

BATCH, _ROUND, _SAVE_EVERY = 48, 1000, 50
_LOGITS = [0, 5, 6, 7]


def _shrunk(image: Any, side: int) -> NDArray[np.uint8]:
    return np.asarray(cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA), np.uint8)


def load_scenes(data: Path) -> Scenes:
    rng, collection = np.random.default_rng(0), read_source(data)
    records = [record for record in collection.records if record.split == "train"]
    pixels = Pixels(collection.source, records, Preprocessing(FRAME, (0, FRAME)))
    # Severe knees are rare, and the hardest to recognise.
    chosen = [i for i, record in enumerate(records) for _ in range((1, 1, 1, 2, 6)[record.grade])]
    knees = [_shrunk(pixels[index], 128) for index in chosen]
    knees += [draw_knee(number % 5, rng) for number in range(len(knees) // 20)]
    files = sorted(Path(skimage.__file__).with_name("data").glob("*.[pj][np]g"))
    photographs = [_shrunk(cv2.imread(str(file), cv2.IMREAD_GRAYSCALE), 256) for file in files]
    return Scenes(knees, photographs, rng)


def starting_network(start: Path) -> LocatorNetwork:
    """Outputs that `start` lacks begin by saying no."""
    network = LocatorNetwork()
    torch.nn.init.zeros_(network.head.weight)
    torch.nn.init.constant_(network.head.bias, -2)  # type: ignore[arg-type]
    state = network.state_dict()
    for name, values in load_file(start).items():
        torch.atleast_1d(state[name])[: len(np.atleast_1d(values))] = torch.tensor(values)
    return network.to(memory_format=torch.channels_last)


def _weights(network: LocatorNetwork) -> dict[str, NDArray[Any]]:
    return {name: tensor.contiguous().numpy() for name, tensor in network.state_dict().items()}


class Lessons:
    """One round's examples: composites, real films with knees, and real films without."""

    def __init__(self, scenes: Scenes, films: Path, network: LocatorNetwork, kept: Path):
        if not kept.exists():
            finder = locator.Locator(Graph(kept.with_name("locator.onnx"), _weights(network)))
            every = fracatlas.listed(films, held_out=False)
            found = threaded(lambda film: fracatlas.label(film, finder), every)
            write_bytes(kept, pickle.dumps([*progress("Labelling", len(every), found)]))
        labelled = [film for film in pickle.loads(kept.read_bytes()) if film]
        self._scenes, self._knees = scenes, [film for film in labelled if film.knees]
        self._others = [film for film in labelled if not film.knees]
        self._luring = [film for film in self._others if film.lures]
        log.info(f"{len(self._knees)} films with knees, and {len(self._others)} without")

    def _draw(self) -> Example:
        if (kind := self._scenes.rng.random()) < 0.5:
            return self._scenes.draw()
        films = self._knees if kind < 0.7 else self._others if kind < 0.88 else self._luring
        films = films or self._others
        return fracatlas.draw(films[self._scenes.rng.integers(len(films))], self._scenes)

    def batch(self, step: int) -> list[Tensor]:
        self._scenes.rng = np.random.default_rng(step)
        return list(default_collate([self._draw() for _ in range(BATCH)]))


def _loss(cells: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    scores = F.binary_cross_entropy_with_logits(cells, targets, weights, reduction="none")[
        :, _LOGITS
    ]
    errors = F.smooth_l1_loss(cells[:, 1:5], targets[:, 1:5], reduction="none", beta=0.05)
    shares = torch.tensor([1, 0.5, 0.7, 0.5, 0.5, 0.5, 2, 2])
    return torch.cat([scores, errors * weights[:, 1:5]], 1).sum((2, 3)).mean(0) @ shares


def train(
    network: LocatorNetwork, scenes: Scenes, films: Path, steps: int, lr: float, work: Path
) -> None:
    early: list[Any] = [network.trunk.conv1, network.trunk.bn1, network.trunk.layer1]
    frozen = torch.nn.ModuleList(early).requires_grad_(False)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, steps, pct_start=0.08)
    parts: list[Any] = [network, optimizer, schedule]
    if (checkpoint := work / "last.ckpt").exists():
        for part, state in zip(parts, torch.load(checkpoint), strict=True):
            part.load_state_dict(state)
    bar, bf16 = progress("Training", steps * BATCH), choose_precision("cpu") == "bf16-mixed"
    bar.update(schedule.last_epoch * BATCH)
    network.train()
    frozen.eval()
    for number, share in enumerate(np.array_split(range(steps), -(-steps // _ROUND)), 1):
        lessons = Lessons(scenes, films, network, work / f"labels-{number}.pickle")
        for step in share[share >= schedule.last_epoch]:
            views, targets, weights = lessons.batch(step)
            with torch.autocast("cpu", torch.bfloat16, bf16):
                cells = network(views[:, None])
            optimizer.zero_grad()
            torch.autograd.backward(loss := _loss(cells.float(), targets, weights))
            torch.nn.utils.clip_grad_norm_(network.parameters(), 5)
            optimizer.step()
            schedule.step()
            bar.set_postfix_str(f"loss {loss:.2f}", False)
            bar.update(BATCH)
            if (step + 1) % _SAVE_EVERY == 0:
                with replacing(checkpoint) as file:
                    torch.save([part.state_dict() for part in parts], file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=Path, help="a locator's weights")
    parser.add_argument("--data", type=Path, default=os.environ.get("KNEEOA_DATA"))
    parser.add_argument("--films", type=Path, help="default: fracatlas beside --data")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--lr", type=float, default=2e-3)
    parser.add_argument("--work", type=Path, default=ROOT / "runs/locator")
    args = parser.parse_args()
    if args.data is None:
        parser.error("set KNEEOA_DATA to the kneeKL224 folder")
    speak()
    keep_freed_memory()
    args.work.mkdir(parents=True, exist_ok=True)
    write_graph(LocatorNetwork().eval(), (locator.VIEW,) * 2, graph := args.work / "locator.onnx")
    network, films = starting_network(args.start), args.films or args.data.parent / "fracatlas"
    train(network, load_scenes(args.data), films, args.steps, args.lr, args.work)
    save_file(halved(_weights(network)), locator.WEIGHTS)
    write_bytes(locator.GRAPH, graph.read_bytes())
    shareable(locator.WEIGHTS, locator.GRAPH)


if __name__ == "__main__":
    main()
