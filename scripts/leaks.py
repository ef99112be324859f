"""Measures how copies of kneeKL224's knees are recognised, for docs/splits.md."""

import argparse
import io
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from composites import bent, bilateral
from PIL import Image, ImageOps

from kneeoa.data.duplicates import connected, near_pairs
from kneeoa.data.framing import framed
from kneeoa.data.phantoms import draw_knee
from kneeoa.data.pixel_cache import Pixels
from kneeoa.data.records import Record
from kneeoa.data.sketch_index import SketchIndex
from kneeoa.data.sources import read_source
from kneeoa.imaging.films import Film
from kneeoa.imaging.sketches import views
from kneeoa.runs.overlap import Memory

RNG = np.random.default_rng(0)
LIKENESS = 0.96
WAYS = [framed("locate")]


def jpeg(image: Image.Image, quality: int) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def in_film(image: Image.Image) -> Image.Image:
    return jpeg(Image.fromarray(bilateral([np.asarray(image), draw_knee(2, RNG)], 900, RNG)), 90)


def tilted(image: Image.Image, degrees: float) -> Image.Image:
    return image.rotate(degrees, Image.Resampling.BICUBIC)


KINDS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG, quality 95": lambda image: jpeg(image, 95),
    "JPEG, quality 75": lambda image: jpeg(image, 75),
    "JPEG, quality 50": lambda image: jpeg(image, 50),
    "resized to 96 x 96": lambda image: image.resize((96, 96)),
    "resized to 600 x 400": lambda image: image.resize((600, 400)),
    "mirrored and inverted": lambda image: ImageOps.mirror(ImageOps.invert(image)),
    "gamma 0.6": lambda image: image.point(lambda level: round(255 * (level / 255) ** 0.6)),
    "black border of 12 pixels": lambda image: ImageOps.expand(image, 12, 0),
    "white border of 60 pixels": lambda image: ImageOps.expand(image, 60, 255),
    "4 pixels off each edge": lambda image: image.crop((4, 4, 220, 220)),
    "cropped to 180 x 190, off centre": lambda image: image.crop((30, 10, 210, 200)),
    "cropped to the joint band": lambda image: image.crop((0, 64, 224, 192)),
    "tilted by 2°": lambda image: tilted(image, 2),
    "tilted by 5°": lambda image: tilted(image, -5),
    "tilted by 10°": lambda image: tilted(image, 10),
    "tilted by 3°, with a border, as JPEG 75": lambda image: jpeg(
        ImageOps.expand(tilted(image, 3), 12), 75
    ),
    "inside a film of two knees, as JPEG 90": in_film,
}


def closest(pixels: Pixels, records: Sequence[Record]) -> None:
    """Prints the pairs of knees whose grain agrees best."""
    shown = [pixels.views(index)[0] for index in range(len(records))]
    index = SketchIndex(np.array([view["sketch"] for view in shown]))
    scores = {
        (min(a, b), max(a, b)): score
        for a, view in enumerate(shown)
        for b, score in index.shortlist(view, {a})
        if score > 0
    }
    for (a, b), score in sorted(scores.items(), key=lambda item: -item[1])[:5]:
        print(f"Agreement {score:.1f}: {records[a]} and {records[b]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the kneeKL224 folder")
    parser.add_argument("--each", type=int, default=200, help="knees for each kind of copy")
    parser.add_argument("--times", type=int, default=1, help="add bent knees up to this multiple")
    args = parser.parse_args()
    collection = read_source(args.data)
    records = sorted(collection.records, key=lambda record: record.path.name)
    pixels, count = Pixels(collection.source, collection.records, framed("joint")), len(records)
    place = {record.path: index for index, record in enumerate(collection.records)}
    learned = [place[record.path] for record in records if record.split != "test"]
    closest(pixels, collection.records)
    memory = Memory(pixels.seen(learned))
    test = [record for record in records if record.split == "test"]
    taken = sum(memory.knows_film(Film(record.path, WAYS)) for record in test)
    print(f"Test knees taken for seen ones: {taken} of {len(test)}")

    # The method's settings were chosen on copies of knees with the lowest ids.
    originals = RNG.permutation(learned[1000:])[: len(KINDS) * args.each].tolist()
    kinds = [kind for kind in KINDS for _ in range(args.each)]
    with tempfile.TemporaryDirectory() as folder:
        copies = [Record(Path(folder, f"{number}.png"), 0) for number in range(len(kinds))]
        for copy, kind, index in zip(copies, kinds, originals, strict=True):
            KINDS[kind](Image.open(collection.records[index].path)).save(copy.path)
        known = [memory.knows_film(Film(copy.path, WAYS)) for copy in copies]
        copied = Pixels(Path(folder), copies, framed("joint"))

    others = RNG.choice(np.setdiff1d(range(count), originals), (args.times - 1) * count).tolist()
    pictures = [*map(pixels.views, range(count)), *map(copied.views, range(len(copies)))]
    pictures += [views(bent(pixels[index], RNG).astype(np.float32), []) for index in others]
    negatives = [*pixels.negatives, *copied.negatives, *[False] * len(others)]
    start = time.perf_counter()
    pairs = near_pairs(pictures, negatives, LIKENESS)
    print(f"Searched {len(pictures)} pictures in {time.perf_counter() - start:.0f} seconds")
    sources = [*range(count), *originals, *others]
    for a, b in {
        (*sorted((sources[a], sources[b])),) for a, b in pairs if sources[a] != sources[b]
    }:
        print(f"Taken for copies: {collection.records[a]} and {collection.records[b]}")
    group = {i: members[0] for members in connected(len(pictures), pairs) for i in members}
    found = [group[count + number] == group[index] for number, index in enumerate(originals)]
    print("| copy | `evaluate` | the audit |\n|---|---|---|")
    shares = np.reshape([known, found], (2, len(KINDS), -1)).mean(axis=2).T
    for kind, (seen, audited) in zip(KINDS, shares, strict=True):
        print(f"| {kind} | {seen:.1%} | {audited:.1%} |")


if __name__ == "__main__":
    main()
