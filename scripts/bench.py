"""Time to a good model on kneeKL224, task 5class: kneeoa against a tuned timm loop.

Contestants take turns, each in a process of its own and with an empty pixel cache. The clock runs
from process start to the end of training. A row goes to the results file as each one ends, and
rows that are already there for this hardware are not run again. Keep the machine idle.
"""

import argparse
import json
import os
import shlex
import tempfile
from pathlib import Path
from typing import Any

from timing import ROOT, timed

from kneeoa.devices import choose_device, choose_precision
from kneeoa.models.weights import find_weights
from kneeoa.runs.provenance import hardware
from kneeoa.spreadsheet import read_csv, write_csv
from kneeoa.storage import read_json

MARKS = {"fast": {"accuracy": 0.65, "qwk": 0.76}, "default": {"accuracy": 0.68, "qwk": 0.815}}
# Cosine lengths in epochs, and the one that is tried first for each mark. The peer gets the
# shortest with which every seed reaches the mark.
SCHEDULES, FIRST = (0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6), {"fast": 0.75, "default": 3}
Row = dict[str, Any]


def run_peer(data: Path, options: list[str]) -> Row:
    started, output, memory = timed(["scripts/timm_loop.py", str(data), *options], {})
    found = json.loads(output.splitlines()[-1])
    return {**found, "seconds": found["finished"] - started, "peak_gb": memory}


def run_kneeoa(data: Path, options: list[str]) -> Row:
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch) / "run"
        command = ["train.py", *options, f"hydra.run.dir={run}"]
        started, _, memory = timed(command, {"KNEEOA_DATA": str(data), "KNEEOA_CACHE": scratch})
        found = read_json(run / "metrics.json")
        return {
            **{name: found["val"][name] for name in ("accuracy", "qwk")},
            "examples": found["examples"],
            "images_per_second": found["examples"] / found["seconds"],
            # The last checkpoint is written after the last validation.
            "seconds": (run / "checkpoints/last.ckpt").stat().st_mtime - started,
            "peak_gb": memory,
        }


class Bench:
    def __init__(self, data: Path, weights: str, seeds: list[int], out: Path):
        self.data, self.weights, self.seeds, self.out = data, weights, seeds, out
        self.device = choose_device()
        self.rows: list[Row] = list(read_csv(out)) if out.exists() else []

    def _once(
        self, mark: str, contestant: str, schedule: object, seed: int, options: list[str]
    ) -> bool:
        """Whether this run reaches the mark."""
        key = {"mark": mark, "contestant": contestant, "schedule": str(schedule), "seed": str(seed)}
        where = {"weights": self.weights, "hardware": hardware(self.device)}
        where |= {"precision": choose_precision(self.device)}
        row = next((row for row in self.rows if (key | where).items() <= row.items()), None)
        if row is None:
            found = (run_kneeoa if contestant == "kneeoa" else run_peer)(self.data, options)
            places = {"seconds": 1, "accuracy": 4, "qwk": 4, "examples": 0, "images_per_second": 1}
            reached = all(found[name] >= least for name, least in MARKS[mark].items())
            row = key | {"reached_mark": str(reached)}
            row |= {name: f"{found[name]:.{n}f}" for name, n in {**places, "peak_gb": 2}.items()}
            row |= where | {"options": shlex.join(options)}
            self.rows.append(row)
            write_csv(self.out, self.rows, bom=False)
            print(*(f"{name}={value}" for name, value in row.items()), flush=True)
        return bool(row["reached_mark"] == "True")

    def kneeoa(self, mark: str, seed: int) -> bool:
        options = ["experiment=fast"] if mark == "fast" else []
        options += [f"model.weights={self.weights}", f"seed={seed}", "test=false"]
        return self._once(mark, "kneeoa", "adaptive", seed, options)

    def peer(self, mark: str, epochs: float, seed: int) -> bool:
        options = ["--weights", self.weights, "--epochs", str(epochs), "--seed", str(seed)]
        options += ["--mark", *map(str, MARKS[mark].values())]
        options += ["--workers", "8"] if self.device == "cuda" else []
        return self._once(mark, "loop", epochs, seed, options)

    def race(self, mark: str) -> None:
        """Then the peer's schedule shortens while it succeeds, or lengthens until it does."""

        def succeeds(epochs: float) -> bool:
            return all(self.peer(mark, epochs, seed) for seed in self.seeds)

        reached, start = True, SCHEDULES.index(FIRST[mark])
        for seed in self.seeds:
            self.kneeoa(mark, seed)
            reached = reached and self.peer(mark, FIRST[mark], seed)
        for epochs in reversed(SCHEDULES[:start]) if reached else SCHEDULES[start + 1 :]:
            if succeeds(epochs) != reached:
                break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("marks", nargs="*", choices=MARKS, help="default: both")
    parser.add_argument("--data", type=Path, default=os.environ.get("KNEEOA_DATA"))
    parser.add_argument("--weights", default="densenet121.ra_in1k")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--out", type=Path, default=ROOT / "results/speed.csv")
    args = parser.parse_args()
    if args.data is None:
        parser.error("set KNEEOA_DATA to the kneeKL224 folder")
    find_weights(args.weights)  # Downloads, so that no contestant's clock does.
    bench = Bench(args.data.resolve(), args.weights, args.seeds, args.out)
    for mark in args.marks or MARKS:
        bench.race(mark)


if __name__ == "__main__":
    main()
