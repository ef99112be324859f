"""What users wait for besides training steps and `predict`, from process start to its end.

Writes results/waits.csv. The inputs are made of kneeKL224, in a temporary folder that needs 12 GB.
Keep the machine idle.
"""

import argparse
import os
import shutil
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import tables
from composites import bent, write_film
from timing import timed

from kneeoa.parallel import threaded
from kneeoa.runs.provenance import hardware
from kneeoa.spreadsheet import write_csv

KNEEOA = ["-m", "kneeoa"]
# `kneeoa train`, ended at its first batch.
START = """
import os, sys, kneeoa
kneeoa.KneeModule.on_train_batch_start = lambda *_: os._exit(0)
kneeoa.train(*sys.argv[1:])
"""
MODULE = "import sys, kneeoa; next(iter(kneeoa.KneeDataModule(sys.argv[1]).train_dataloader()))"
EVALUATE = "import sys, kneeoa; kneeoa.evaluate(sys.argv[1], right_knee_on='left')"
STEPS = ("demo", "export", "compare", "grading", "reading", "reading_more")


@dataclass
class Waits:
    data: Path
    weights: str
    scratch: Path
    out: Path

    def _time(self, what: str, given: str, command: list[object], data: str = "") -> None:
        environment = {"KNEEOA_CACHE": str(self.scratch / "cache"), "KNEEOA_DATA": data}
        started, _, memory = timed([*map(str, command)], environment)
        row: dict[str, object] = {
            "what": what,
            "input": given,
            "seconds": f"{time.time() - started:.1f}",
        }
        row |= {"peak_MB": f"{memory * 1000:.0f}", "hardware": hardware("cpu")}
        tables.record(self.out, [row], "what", "input")
        print(*row.values(), flush=True)

    def _new(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch)) / "out"

    @cached_property
    def _demo_run(self) -> Path:
        command = [
            "train.py",
            "task=3class",
            "data=phantoms",
            "experiment=demo",
            f"hydra.run.dir={(run := self._new())}",
        ]
        self._time("`make demo`, once installed", "600 phantoms, not yet drawn", [*command])
        return run

    def demo(self) -> None:
        _ = self._demo_run

    def export(self) -> None:
        self._time(
            "`export`", "the shipped model", [*KNEEOA, "export", f"--out={self._new()}.onnx"]
        )

    def compare(self) -> None:
        """Each three copies of the demo's run pose as the seeds of one learning rate."""
        for count in (3, 30):
            sweep, skipped = self._new(), shutil.ignore_patterns("checkpoints", "model")
            for number in range(count):
                config = (
                    shutil.copytree(self._demo_run, sweep / str(number), ignore=skipped)
                    / "config.yaml"
                )
                text = config.read_text().replace("seed: 0", f"seed: {number % 3}", 1)
                config.write_text(text.replace("  lr: 0.", f"  lr: {number // 3}.", 1))
            self._time(
                "`compare`", f"{count} runs", [*KNEEOA, "compare", sweep, "--out", self._new()]
            )

    def _labelled(self, count: int, films: bool) -> Path:
        """A table of test knees: as films of two, or bent so that no two are copies."""
        crops, rows = sorted(self.data.glob("test/*/*.png"), key=lambda path: path.name), []
        (folder := self._new()).mkdir()
        for number in range(count):
            own = crops[2 * number : 2 * number + 2] if films else [crops[number % len(crops)]]
            path = folder / f"{number}.{'dcm' if films else 'png'}"
            write_film(path, own, number) if films else _write_bent(own[0], path, number)
            rows += [
                {"file": path.name, "kl": crop.parent.name} | ({"side": side} if films else {})
                for crop, side in zip(own, "RL", strict=False)
            ]
        write_csv(folder / "labels.csv", rows)
        return folder / "labels.csv"

    def grading(self) -> None:
        for count, films in ((20, False), (2000, False), (10, True), (100, True)):
            table, given = (
                self._labelled(count, films),
                f"{count:,} {'films' if films else 'crops'}",
            )
            sides = ["--right-knee-on=left"]
            self._time(
                "`evaluate`", given, [*KNEEOA, "evaluate", table, *sides, "--out", self._new()]
            )
            if count < 1000:
                self._time("`kneeoa.evaluate`", given, ["-c", EVALUATE, table])
                outputs = [f"--out={self._new()}.csv", f"--heatmaps={self._new()}"]
                # Status 1 only says that some image was turned away.
                predict = ["-c", "from kneeoa.cli import main; main()", "predict", table.parent]
                self._time("`predict --heatmaps`", given, [*predict, *outputs])
            if count == 100:
                self._time(
                    "`audit`", given, [*KNEEOA, "audit", table, *sides, "--out", self._new()]
                )

    def _read(self, data: Path) -> None:
        """The audit fills the empty cache, and the others start from it."""
        given = f"{len([*data.glob('[tv]*/*/*.png')]):,} crops"
        self._time("`audit`", given, [*KNEEOA, "audit", data, "--out", self._new()])
        train = [f"model.weights={self.weights}", f"hydra.run.dir={self._new()}"]
        self._time("`train`, to its first batch", given, ["-c", START, *train], str(data))
        self._time("`KneeDataModule`, to its first batch", given, ["-c", MODULE, data])

    def reading(self) -> None:
        self._read(self.data)

    def reading_more(self) -> None:
        """Ten times the training images and ten times the total, with the same validation split."""
        target, jobs = (
            self._new(),
            [
                path
                for split, copies in (("train", 10), ("val", 1), ("test", 15))
                for path in sorted(self.data.glob(f"{split}/*/*.png"))
                for _ in range(copies)
            ][: 10 * len([*self.data.glob("[tv]*/*/*.png")])],
        )

        def write(number: int) -> None:
            (folder := target / jobs[number].parent.relative_to(self.data)).mkdir(0o777, True, True)
            _write_bent(jobs[number], folder / f"9{number:06d}L.png", number)

        for _ in threaded(write, range(len(jobs))):
            pass
        self._read(target)


def _write_bent(crop: Path, path: Path, seed: int) -> None:
    image = np.asarray(cv2.imread(str(crop), cv2.IMREAD_GRAYSCALE))
    cv2.imwrite(str(path), bent(image, np.random.default_rng(seed)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", choices=STEPS, help="default: all")
    parser.add_argument("--data", type=Path, default=os.environ.get("KNEEOA_DATA"))
    parser.add_argument("--weights", default="densenet121.ra_in1k")
    parser.add_argument("--out", type=Path, default=tables.RESULTS / "waits.csv")
    args = parser.parse_args()
    if args.data is None:
        parser.error("set KNEEOA_DATA to the kneeKL224 folder")
    with tempfile.TemporaryDirectory() as scratch:
        waits = Waits(args.data.resolve(), args.weights, Path(scratch), args.out)
        for step in args.steps or STEPS:
            getattr(waits, step)()


if __name__ == "__main__":
    main()
