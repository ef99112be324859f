"""DICOM's grey pipeline (PS3.3 C.11): modality LUT, VOI LUT or window, presentation.

pydicom's own functions overflow on 8-bit LUTs, refuse 12-bit ones, and invert a windowed film
whose rescale slope is negative.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from kneeoa.imaging.content import Mask, thinned
from kneeoa.imaging.header import numbers, text, values

Levels = NDArray[np.float64]
# The shares of a film's detail that a window may flatten: to white, which is bone, and in all.
_MOST_WHITE, _MOST_FLAT = 1 / 3, 0.45


class _Curve(NamedTuple):
    """One step of the pipeline, and the range of its output."""

    apply: Callable[[Levels], Levels]
    low: float
    high: float


def _luts(film: Dataset, name: str, low: float, high: float) -> Iterator[tuple[_Curve, int]]:
    """Each LUT of a sequence, for inputs from `low` to `high`, with its number of entries."""
    for item in values(film, name):
        descriptor, data = numbers(item, "LUTDescriptor"), values(item, "LUTData")
        if len(descriptor) != 3 or not data:
            continue
        entries, first, bits = map(int, descriptor)
        entries = entries % 2**16 or 2**16
        if isinstance(data[0], bytes):
            table = np.frombuffer(data[0], ">u2" if film.original_encoding[1] is False else "<u2")
        else:
            table = np.array(data).astype(np.uint16)
        if bits <= 8 and len(table) == (entries + 1) // 2:  # Two entries to a word.
            table = table.astype("<u2").view(np.uint8)
        table = table[:entries]
        # Files often do not say, or say wrongly, whether the first input is signed.
        first = max(
            (first, first % 2**16, first % 2**16 - 2**16 * (first >= 2**15)),
            key=lambda start: min(high, start + len(table)) - max(low, start),
        )
        top = max(2 ** min(bits, 16) - 1, int(table.max()))
        yield _Curve(partial(_look_up, table, first), 0, top), len(table)


def _look_up(table: NDArray[Any], first: int, levels: Levels) -> Levels:
    index = (np.rint(levels) - first).clip(0, len(table) - 1).astype(np.intp)
    return np.asarray(table[index], np.float64)


def _modality(film: Dataset) -> _Curve:
    bits = int(film.get("BitsStored") or film.BitsAllocated)
    low = -(2 ** (bits - 1)) if film.get("PixelRepresentation") else 0
    high = low + 2**bits - 1
    for curve, _ in _luts(film, "ModalityLUTSequence", low, high):
        return curve
    slope = [*numbers(film, "RescaleSlope"), 1][0] or 1
    intercept = [*numbers(film, "RescaleIntercept"), 0][0]
    ends = sorted(end * slope + intercept for end in (low, high))
    return _Curve(lambda levels: levels * slope + intercept, *ends)


def _windows(film: Dataset, low: float, high: float) -> Iterator[_Curve]:
    function = text(film, "VOILUTFunction").upper()

    def window(centre: float, width: float, levels: Levels) -> Levels:
        offset: Levels = (levels - centre) / width
        if function == "SIGMOID":
            return np.asarray((high - low) / (1 + np.exp((-4 * offset).clip(max=700))) + low)
        return np.asarray((offset + 0.5).clip(0, 1) * (high - low) + low)

    given = zip(numbers(film, "WindowCenter"), numbers(film, "WindowWidth"), strict=False)
    for centre, width in given:
        if function not in ("SIGMOID", "LINEAR_EXACT"):
            centre, width = centre - 0.5, width - 1
        if width > 0:
            yield _Curve(partial(window, centre, width), low, high)


def _detail(levels: Levels) -> Levels:
    """How much each place shows: little in air, and no more at an edge than in bone."""
    smooth = cv2.blur(levels, (3, 3))
    slope = np.hypot(cv2.Sobel(smooth, -1, 1, 0), cv2.Sobel(smooth, -1, 0, 1))
    return np.asarray(slope.clip(max=np.percentile(slope[slope > 0], 75) if slope.any() else 0))


def _suits(voi: _Curve, levels: Levels, detail: Levels, inverted: bool) -> bool:
    """A window that outlived a change of the pixels, or came from another film, hides the bone."""
    if min(levels.shape) < 8:  # Too little to judge by.
        return True
    shown, ends = voi.apply(levels), voi.apply(np.array([-1e18, 1e18]))
    black, white = (
        detail[np.abs(shown - end) <= 1e-3 * np.ptp(ends)].sum()
        for end in sorted(ends, reverse=inverted)
    )
    if white > _MOST_WHITE * detail.sum() or black + white > _MOST_FLAT * detail.sum():
        return False
    return len(np.unique(shown)) >= min(48, len(np.unique(levels)) / 4)


def displayed(stored: NDArray[Any], film: Dataset, outside: Mask | None) -> NDArray[np.float32]:
    """The greys as a viewer shows them, under the first VOI LUT or window that suits the film."""
    # MONOCHROME1 and INVERSE state one inversion, not two.
    inverted = film.PhotometricInterpretation == "MONOCHROME1"
    inverted |= text(film, "PresentationLUTShape").upper() == "INVERSE"
    steps = [modality := _modality(film)]
    luts = [curve for curve, _ in _luts(film, "VOILUTSequence", modality.low, modality.high)]
    if offered := [*luts, *_windows(film, modality.low, modality.high)]:
        levels = modality.apply(thinned(stored).astype(np.float64))
        detail = _detail(levels) * (1 if outside is None else ~thinned(outside))
        steps += next(([voi] for voi in offered if _suits(voi, levels, detail, inverted)), [])
    presentation = next(_luts(film, "PresentationLUTSequence", 0, 2**16), None)

    def show(given: NDArray[Any]) -> NDArray[np.float32]:
        levels = given.astype(np.float64)
        for step in steps:
            levels = step.apply(levels)
        if presentation:  # Its entries span the last step's range, and its output is brightness.
            (curve, entries), (_, low, high) = presentation, steps[-1]
            return curve.apply((levels - low) / (high - low) * (entries - 1)).astype(np.float32)
        return (-levels if inverted else levels).astype(np.float32)

    if stored.itemsize > 2:
        return show(stored)
    # A film has millions of pixels but few distinct values, so each value is mapped once.
    unsigned = f"u{stored.itemsize}"
    every_value = np.arange(256**stored.itemsize).astype(unsigned).view(stored.dtype)
    return np.asarray(cv2.LUT(stored.view(unsigned), show(every_value)), np.float32)
