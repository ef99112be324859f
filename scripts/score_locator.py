"""What the locator finds and refuses, on pictures that are new to it: results/locator.csv."""

import argparse
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import get_args

import fracatlas
import numpy as np
import surgery
import tables
from composites import bilateral

from kneeoa.imaging.boxes import Box
from kneeoa.imaging.images import read_image
from kneeoa.imaging.locator import Image, NoKnee, shipped_locator
from kneeoa.parallel import threaded

_CROPS = 200


def _outcome(image: Image) -> str:
    try:
        knees = shipped_locator().find(image)
    except NoKnee:
        return "refused"
    if any(knee.replaced for knee in knees):
        return "prosthesis" if all(knee.replaced for knee in knees) else "one_of_each"
    return ("one_knee", "two_knees")[len(knees) - 1]


def _cut(crop: Image, rng: np.random.Generator) -> Image:
    """Through a condyle, or along the joint."""
    side, row = rng.integers(65, 90), rng.integers(120, 136)
    return (crop[:, side:], crop[:, :-side], crop[row:], crop[:row])[int(rng.integers(4))]


def cases(data: Path) -> Iterator[tuple[str, Iterable[Image]]]:
    held_out = fracatlas.listed(data.parent / "fracatlas", held_out=True)
    for kind in ("no leg", "other leg", "frontal leg"):
        yield f"FracAtlas: {kind}", (read_image(own.path) for own in held_out if own.kind == kind)
    yield "digital-knee-sample", map(read_image, data.parent.glob("digital-knee-sample/*/*"))
    yield "validation", map(read_image, files := sorted(data.glob("val/*/*.png")))
    rng = np.random.default_rng(0)
    crops = [read_image(files[index]) for index in rng.permutation(len(files))[:_CROPS]]

    def drawn(what: surgery.Change, crop: Image) -> Image:
        return 255 * surgery.drawn(what, crop / 255, Box.of(crop), rng)

    def film(*knees: Image) -> Image:
        return bilateral([knee.astype(np.uint8) for knee in knees], 600, rng).astype(np.float32)

    yield "validation: cut through the joint", [_cut(crop, rng) for crop in crops]
    for what in get_args(surgery.Change):
        yield f"validation: drawn {what}", [drawn(what, crop) for crop in crops]
    pairs = list(zip(crops[::2], crops[1::2], strict=True))
    yield "composite films", [film(a, b) for a, b in pairs]
    yield (
        "composite films: one drawn prosthesis",
        [film(drawn("prosthesis", a), b) for a, b in pairs],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("KNEEOA_DATA"))
    if (data := parser.parse_args().data) is None:
        parser.error("set KNEEOA_DATA to the kneeKL224 folder")
    for case, images in cases(data):
        found = [*threaded(_outcome, images)]
        row: dict[str, object] = {"pictures": case, "count": len(found)}
        for kind in ("one_knee", "two_knees", "prosthesis", "one_of_each", "refused"):
            row[kind] = found.count(kind)
        tables.record(tables.RESULTS / "locator.csv", [row], "pictures")


if __name__ == "__main__":
    main()
