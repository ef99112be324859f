"""Fits the shipped template that tells a knee's side, on kneeKL224's training split.

The sides come from the file names. Prints the share of validation knees that it gets right.
"""

import argparse
import textwrap
from pathlib import Path

import cv2
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from kneeoa.data.framing import framed
from kneeoa.data.pixel_cache import Pixels
from kneeoa.data.sources import read_source
from kneeoa.imaging.sides import SHAPE, SHIPPED_SIDES, is_other_side
from kneeoa.training.transforms import Augmenter

_DRAWS, _DECAY = 4, 1e-3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    collection = read_source(str(parser.parse_args().data))
    records = [record for record in collection.records if record.split != "test"]
    pixels, right = (
        Pixels(collection.source, records, framed("joint")),
        [r.side == "R" for r in records],
    )
    # Other hospitals' knees are framed a little differently.
    vary, rows = Augmenter(0, flip=False, rotate=5, shift=(0.03, 0.04), gamma=0.3), []
    for index in (index for index, record in enumerate(records) if record.split == "train"):
        for draw in range(_DRAWS):
            square = vary(pixels[index], index * _DRAWS + draw) if draw else pixels[index]
            small = cv2.resize(square / 255, SHAPE[:1] * 2, interpolation=cv2.INTER_AREA)
            rows.append((small - small[:, ::-1])[:, : SHAPE[1]].ravel() * (2 * right[index] - 1))
    signed = np.array(rows) / np.std(rows)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margins = signed @ weights
        value = np.logaddexp(0, -margins).mean() + _DECAY * weights @ weights / 2
        return value, _DECAY * weights - expit(-margins) @ signed / len(signed)

    weights = minimize(loss, np.zeros(signed.shape[1]), jac=True, method="L-BFGS-B").x
    template = np.rint(weights * 127 / np.abs(weights).max()).astype(np.int8).tobytes().hex()
    SHIPPED_SIDES.write_text(textwrap.fill(template, 2 * SHAPE[1]) + "\n", "ascii")
    val = [index for index, record in enumerate(records) if record.split == "val"]
    print(f"{np.mean([is_other_side(pixels[i], template) != right[i] for i in val]):.3f}")


if __name__ == "__main__":
    main()
