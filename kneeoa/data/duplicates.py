"""Recognising the same radiograph twice: exactly, by its thumbnail, or by its grain."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from kneeoa.data.sketch_index import SketchIndex
from kneeoa.parallel import in_processes
from kneeoa.terminal import progress

_SIGNATURE = 32
_TABLES, _BITS, _NEIGHBOURS = 48, 18, 3


def fingerprint(image: NDArray[np.float32]) -> str:
    """A one-way hash of the pixels that ignores the file's format and bit depth."""
    levels = cv2.normalize(image, np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    return hashlib.sha256(repr(levels.shape).encode() + levels.tobytes()).hexdigest()[:24]


def _signature(image: NDArray[np.float32]) -> NDArray[np.int8]:
    """A thumbnail of local detail. All knees share their outline; the detail tells them apart."""
    rows, columns = (np.flatnonzero(np.ptp(image, axis=axis)) for axis in (1, 0))
    if len(rows) and len(columns):  # A plain border would leave too few pixels for the knee.
        image = image[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    small = cv2.resize(image, (_SIGNATURE, _SIGNATURE), interpolation=cv2.INTER_AREA)
    detail = small - cv2.GaussianBlur(small, (0, 0), 0.8, borderType=cv2.BORDER_REFLECT)
    # Compressing the range keeps one strong edge from deciding the match.
    evened = np.tanh(detail / (2 * np.abs(detail).mean() + 1e-12))
    return np.asarray(np.rint(evened * 127), np.int8)


def _likeness(a: NDArray[np.int8], b: NDArray[np.int8]) -> NDArray[np.float32]:
    """The cosine of paired signatures, the better of as they are and mirrored."""
    x, y = a.astype(np.float32), b.astype(np.float32)

    def dot(p: NDArray[np.float32], q: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.asarray(np.einsum("nij,nij->n", p, q))

    best = np.maximum(dot(x, y), dot(x, y[..., ::-1]))
    return np.asarray(best / (np.sqrt(dot(x, x) * dot(y, y)) + 1))


def _alike_pairs(signatures: NDArray[np.int8], likeness: float) -> list[tuple[int, int]]:
    """Pairs that are more alike than `likeness`, found by hashing in near-linear time."""
    count, half = len(signatures), _SIGNATURE // 2
    # Folding a signature onto its mirror image gives both the same hash.
    folded = signatures[..., :half].astype(np.int16) + signatures[..., : half - 1 : -1]
    folded = folded.reshape(count, -1)
    # Taking out the average knee spreads the hashes; a few images have no average to speak of.
    centre = (folded.sum(axis=0) / (count + 50)).astype(np.float32)
    planes = np.random.default_rng(0).standard_normal((len(centre), _TABLES * _BITS), np.float32)
    keys = np.concatenate(
        [
            ((part - centre) @ planes > 0).reshape(-1, _TABLES, _BITS) @ (1 << np.arange(_BITS))
            for part in np.array_split(folded, count // 4096 + 1)
        ]
    )
    candidates = []
    for table in keys.T:
        order = np.argsort(table, kind="stable")
        for step in range(1, _NEIGHBOURS + 1):
            pairs = np.stack([order[:-step], order[step:]], axis=1)
            candidates.append(pairs[table[pairs[:, 0]] == table[pairs[:, 1]]] @ [count, 1])
    pairs = np.stack(np.divmod(np.unique(np.concatenate(candidates)), count), axis=1)
    # The middles too, or a wide border that two knees share would decide.
    for shown in (signatures, signatures[:, half // 2 : -half // 2, half // 2 : -half // 2]):
        parts = np.array_split(pairs, len(pairs) // 2048 + 1)
        pairs = np.concatenate([p[_likeness(*shown[p.T]) > likeness] for p in parts])
    return [(a, b) for a, b in pairs.tolist()]


def _originals(index: SketchIndex, search: tuple[NDArray[Any], range]) -> list[int]:
    """What a picture's views find, other than its own sketches."""
    views, own = search
    return [other for view in views for other in index.originals(view, own)]


def near_pairs(
    pictures: Sequence[NDArray[Any]], negatives: Sequence[bool], likeness: float
) -> list[tuple[int, int]]:
    """Pairs of pictures, each given by its views, that show one radiograph.

    The grain finds a copy that has been moved, and the thumbnail one that has lost its grain.
    """
    if likeness == 1 or len(pictures) < 2:
        return []
    signatures = [
        (-1 if negative else 1) * _signature(views["pixels"][0].astype(np.float32))
        for views, negative in zip(pictures, negatives, strict=True)
    ]
    pairs = _alike_pairs(np.array(signatures), likeness)
    index = SketchIndex(np.concatenate([views["sketch"] for views in pictures]))
    owners = [number for number, views in enumerate(pictures) for _ in views]
    starts = np.cumsum([0, *map(len, pictures)]).tolist()

    # Copies: a worker would open the cache's file, which another run may have replaced by then.
    searches = ((v.copy(), range(*own)) for v, own in zip(pictures, pairwise(starts), strict=True))
    results = in_processes(partial(_originals, index), searches, len(pictures))
    for number, found in enumerate(progress("Seeking copies", len(pictures), results)):
        pairs += [(owners[other], number) for other in found]
    return pairs


def equal_groups(keys: Sequence[Hashable]) -> list[list[int]]:
    """The indices of each key that occurs more than once. Empty keys match nothing."""
    places = defaultdict(list)
    for index, key in enumerate(keys):
        if key:
            places[key].append(index)
    return [group for group in places.values() if len(group) > 1]


def connected(count: int, links: Iterable[Sequence[int]]) -> list[list[int]]:
    """Merges overlapping links into groups that cover all of `range(count)`."""
    from scipy.cluster.hierarchy import DisjointSet

    sets = DisjointSet(range(count))
    for first, *others in links:
        for other in others:
            sets.merge(first, other)
    return sorted(sorted(group) for group in sets.subsets())
