"""Naming and clearing the pixel cache's files, so that none is stale and none is another's."""

import hashlib
import os
import re
import time
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path

import cv2

from kneeoa.imaging.locator import GRAPH, WEIGHTS
from kneeoa.storage import PARTIAL, cache_folder, checksum

_KEEP_SECONDS = 30 * 24 * 3600
_NAME = r"[0-9a-f]{32}-[0-9a-f]{32}\.(pixels|views|facts|pairs)"
_OURS = re.compile(rf"{_NAME}|\.{_NAME}\.\w+{re.escape(PARTIAL)}")
_SOURCES = (
    "imaging/**/*.py",
    "runtime.py",
    *(f"data/{name}.py" for name in ("duplicates", "matching", "pixel_cache", "sketch_index")),
)
# With those that pydicom uses if they are there.
_LIBRARIES = (
    *("numpy", "openvino", "pillow", "pydicom", "pyjpegls", "python-gdcm"),
    *(f"pylibjpeg{plugin}" for plugin in ("", "-libjpeg", "-openjpeg", "-rle")),
)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _recipe() -> str:
    package = Path(__file__).parents[1]
    # An editor's lock on a file may be a link of the same suffix that leads nowhere.
    code = sorted(path for name in _SOURCES for path in package.glob(name) if path.is_file())
    versions = [[found.version for found in distributions(name=name)] for name in _LIBRARIES]
    return digest([*map(checksum, [*code, GRAPH, WEIGHTS])], versions, cv2.__version__)


# Stands for all that shapes a cached value. It is taken at import, as the code itself is: a file
# that is edited while this process runs does not change what the process computes.
RECIPE = _recipe()


def own_folder() -> Path:
    """KNEEOA_CACHE and its `pixels` may be others' too, so only this one is made private."""
    return cache_folder("pixels/kneeoa")


def clear(used: Path, replaced: str = "") -> None:
    """Renews the files named like `used`. Deletes those long unused, or of the slot `replaced`."""
    for path in used.parent.iterdir():
        if not _OURS.fullmatch(path.name):
            continue
        with suppress(OSError):  # Another run may be clearing too.
            unused = time.time() - path.stat().st_mtime > _KEEP_SECONDS
            if path.stem == used.stem:
                os.utime(path)
            elif unused or path.name.lstrip(".").partition("-")[0] == replaced:
                path.unlink()
