"""Trains the knee locator on kneeKL224's training split, and writes it into the package.

Phantoms are among the knees, so that the tests can run the locator without radiographs.
scikit-image's sample pictures are among the things that are no knee.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import skimage
import torch
from numpy.typing import NDArray
from safetensors.numpy import save_file
from scenes import Scenes
from ship import halved, write_graph
from torch.nn import functional as F
from torch.utils.data import default_collate

from kneeoa.data.phantoms import draw_knee
from kneeoa.data.pixel_cache import Pixels
from kneeoa.data.sources import read_source
from kneeoa.devices import choose_precision, keep_freed_memory
from kneeoa.imaging import locator
from kneeoa.imaging.preprocessing import FRAME, Preprocessing
from kneeoa.models import hub
from kneeoa.models.locator import LocatorNetwork
from kneeoa.storage import shareable
from kneeoa.terminal import progress, speak


def _shrunk(image: Any, side: int) -> NDArray[np.uint8]:
    return np.asarray(cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA), np.uint8)


def load_scenes(data: Path) -> Scenes:
    rng, collection = np.random.default_rng(0), read_source(data)
    records = [record for record in collection.records if record.split == "train"]
    pixels = Pixels(collection.source, records, Preprocessing(FRAME, (0, FRAME)))
    # Severe knees are rare, and the hardest to recognise.
    chosen = [i for i, record in enumerate(records) for _ in range((1, 1, 1, 2, 6)[record.grade])]
    knees = [_shrunk(pixels[index], 128) for index in chosen]
    knees += [draw_knee(number % 5, rng) for number in range(len(knees) // 30)]
    files = sorted(Path(skimage.__file__).with_name("data").glob("*.[pj][np]g"))
    photographs = [_shrunk(cv2.imread(str(file), cv2.IMREAD_GRAYSCALE), 256) for file in files]
    return Scenes(knees, photographs, rng)


def train(scenes: Scenes, steps: int, batch: int = 48) -> LocatorNetwork:
    torch.manual_seed(0)
    network = LocatorNetwork(hub.fetch("resnet18.a1_in1k"))
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, steps, pct_start=0.1)
    bar, bf16 = progress("Training", steps * batch), choose_precision("cpu") == "bf16-mixed"
    for _ in range(steps):
        views, targets, weights = default_collate([scenes.draw() for _ in range(batch)])
        with torch.autocast("cpu", torch.bfloat16, bf16):
            cells = network(views[:, None]).float()
        scores = F.binary_cross_entropy_with_logits(
            cells[:, [0, 5]], targets[:, [0, 5]], weights, reduction="sum"
        )
        errors = F.smooth_l1_loss(cells[:, 1:5], targets[:, 1:5], reduction="none", beta=0.05)
        frames = (errors[:, :2].sum(1) + 4 * errors[:, 2:].sum(1)) * weights[:, 1]
        optimizer.zero_grad()
        torch.autograd.backward((scores + 0.5 * frames.sum()) / batch)
        torch.nn.utils.clip_grad_norm_(network.parameters(), 5)
        optimizer.step()
        schedule.step()
        bar.set_postfix_str(f"score {scores / batch:.2f}, frame {frames.sum() / batch:.2f}", False)
        bar.update(batch)
    return network.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("KNEEOA_DATA"))
    parser.add_argument("--steps", type=int, default=2000)
    args = parser.parse_args()
    if args.data is None:
        parser.error("set KNEEOA_DATA to the kneeKL224 folder")
    speak()
    keep_freed_memory()
    network = train(load_scenes(args.data), args.steps)
    weights = {name: tensor.contiguous().numpy() for name, tensor in network.state_dict().items()}
    save_file(halved(weights), locator.WEIGHTS)
    shareable(locator.WEIGHTS)
    write_graph(LocatorNetwork().eval(), (locator.VIEW, locator.VIEW), locator.GRAPH)


if __name__ == "__main__":
    main()
