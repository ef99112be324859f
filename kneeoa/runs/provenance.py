"""What a run was made with."""

import hashlib
import platform
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

from kneeoa.data.dataset import DataSet
from kneeoa.parallel import usable_cores

_PACKAGES = ["kneeoa", "torch", "pytorch-lightning", "timm", "torchmetrics", "hydra-core"]
_PACKAGES += ["albumentations", "numpy", "pillow"]


def _commit() -> str | None:
    """The checkout's commit, marked `-dirty` if it has changes, or the one that pip installed."""
    root = Path(__file__).resolve().parents[2]
    try:
        if not (root / ".git").exists():
            origin = metadata.distribution("kneeoa").read_text("direct_url.json") or ""
            return origin.partition('"commit_id": "')[2][:40] or None
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip()
    except OSError, metadata.PackageNotFoundError:
        return None


def hardware(device: str) -> str:
    import torch

    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    cpu = f"{names[0] if names else platform.machine()}, {usable_cores()} cores"
    return f"{torch.cuda.get_device_name()}; {cpu}" if device == "cuda" else cpu


def version(package: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=package)), None)


def environment(device: str) -> dict[str, Any]:
    versions = {name: version(name) for name in _PACKAGES}
    return {
        "versions": {"python": platform.python_version(), **versions},
        "commit": _commit(),
        "hardware": hardware(device),
    }


def data_fingerprints(dataset: DataSet, splits: tuple[str, ...]) -> dict[str, str]:
    """For each split, a hash of its pixels and grades in order. It survives moving the data."""
    marks, records = dataset.pixels.fingerprints, dataset.records
    contents = {s: [(marks[i], records[i].grade) for i in dataset.indices(s)] for s in splits}
    return {s: hashlib.sha256(repr(c).encode()).hexdigest()[:24] for s, c in contents.items() if c}


def only_decoded_anew(dataset: DataSet, rows: list[dict[str, str]], began: float) -> bool:
    """Whether the images differ from the `rows` of splits.csv only by how they are decoded.

    That is so if each one whose pixels differ is the same file, untouched since the run `began`.
    """
    marks = dict(zip(map(id, dataset.records), dataset.pixels.fingerprints, strict=True))
    return all(
        record.grade == int(row["grade"])
        and (
            marks.get(id(record), "") == row["fingerprint"]
            or (str(record.path) == row["path"] and record.path.stat().st_ctime < began)
        )
        for record, row in zip(dataset.collection.records, rows, strict=True)
    )
