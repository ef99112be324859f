"""What training and the audit cost besides the network, on kneeKL224 and on ten times as much.

Writes results/overheads.csv. The large set is made of random warps, in a temporary folder that
needs 9 GB. Keep the machine idle.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from composites import bent
from timing import ROOT, timed

from kneeoa.parallel import threaded
from kneeoa.runs.provenance import hardware
from kneeoa.spreadsheet import write_csv


def profile_epoch(overrides: list[str]) -> None:
    """Runs `kneeoa train` on CPU with clocks round the network's own work; prints one JSON line."""
    import torch

    from kneeoa import cli
    from kneeoa.models.network import Network
    from kneeoa.runs import entry, finish, fit  # noqa: F401 (start-up counts after imports)
    from kneeoa.training.course import Course
    from kneeoa.training.module import KneeModule

    spans: dict[str, list[tuple[float, float]]] = {}
    modules: list[Any] = []

    def clock(owner: Any, name: str, kind: str) -> None:
        original: Callable[..., Any] = getattr(owner, name)

        def clocked(*args: Any, **kwargs: Any) -> Any:
            modules.extend(arg for arg in args[:1] if isinstance(arg, KneeModule))
            began, result = time.perf_counter(), original(*args, **kwargs)
            spans.setdefault(kind, []).append((began, time.perf_counter()))
            return result

        setattr(owner, name, clocked)

    for owner, name in ((Network, "forward"), (torch.Tensor, "backward"), (torch, "_fused_adamw_")):
        clock(owner, name, "network")
    clock(KneeModule, "on_train_epoch_start", "start")
    clock(Course, "on_train_epoch_end", "end")
    imported = time.perf_counter()
    if cli.main(["train", *overrides]):
        raise SystemExit(1)
    start, end = spans["start"][0][0], spans["end"][0][1]
    network = sum(b - a for a, b in spans["network"] if start <= a < end)

    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    data, began = modules[0].trainer.datamodule, time.perf_counter()
    loaded = sum(len(labels) for _, labels in data.train_dataloader())
    found = {
        "start_seconds": start - imported,
        "epoch_ms_per_image": 1000 * (end - start) / modules[0].gce.consumed,
        "network_share": network / (end - start),
        "loader_images_per_core_second": loaded / (time.perf_counter() - began),
    }
    print(json.dumps(found))


def enlarge(source: Path, target: Path) -> None:
    """Ten times the training images and ten times the total, with the same validation split."""
    jobs = [
        path
        for split, copies in (("train", 10), ("val", 1), ("test", 15))
        for path in sorted(source.glob(f"{split}/*/*.png"))
        for _ in range(copies)
    ][: 10 * len(list(source.glob("[tv]*/*/*.png")))]

    def write(number: int) -> None:
        path, rng = jobs[number], np.random.default_rng(number)
        image = bent(np.asarray(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)), rng)
        folder = target / path.parent.relative_to(source)
        folder.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / f"9{number:06d}L.png"), image)

    for _ in threaded(write, range(len(jobs))):
        pass


def measure(data: Path, passes: float, weights: str, scratch: Path) -> dict[str, object]:
    """An audit fills the empty cache; one epoch of the default recipe then starts from it."""
    environment = {"KNEEOA_CACHE": str(scratch / "cache"), "KNEEOA_DATA": str(data)}
    audit = ["-m", "kneeoa", "audit", str(data), "--out", str(scratch / "audit")]
    started, _, _ = timed(audit, environment)
    row = {"audit_seconds": time.time() - started}
    overrides = [f"model.weights={weights}", f"data.epoch_passes={passes}", "stopping=none"]
    overrides += ["test=false", "report.pages=false", "trainer.accelerator=cpu"]
    overrides += ["trainer.max_epochs=1", f"hydra.run.dir={scratch / 'run'}"]
    _, output, memory = timed([__file__, "--profile", *overrides], environment)
    row |= json.loads(output.splitlines()[-1]) | {"training_peak_gb": memory}
    return {
        "images": len(list(data.glob("[tv]*/*/*.png"))),
        "training_images": len(list(data.glob("train/*/*.png"))),
        **{name: round(value, 3) for name, value in row.items()},
        "hardware": hardware("cpu"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("KNEEOA_DATA"))
    parser.add_argument("--weights", default="densenet121.ra_in1k")
    parser.add_argument("--profile", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.profile:
        return profile_epoch(args.profile)
    if args.data is None:
        parser.error("set KNEEOA_DATA to the kneeKL224 folder")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        rows = [measure(args.data.resolve(), 0.5, args.weights, scratch / "small")]
        enlarge(args.data, scratch / "data")
        rows.append(measure(scratch / "data", 0.05, args.weights, scratch / "large"))
    write_csv(ROOT / "results/overheads.csv", rows, bom=False)


if __name__ == "__main__":
    main()
