"""Time to a good model on kneeKL224, task 5class: kneeoa against timm loops.

Contestants take turns, each in a process of its own and with an empty pixel cache. The clock runs
from process start to the end of training. A row goes to the results file as each one ends, and
rows that are already there for this hardware are not run again. Keep the machine idle.
"""

import argparse
import json
import os
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Any

import yaml
from timing import ROOT, timed

from kneeoa.devices import choose_device
from kneeoa.models.weights import find_weights
from kneeoa.runs.provenance import hardware
from kneeoa.spreadsheet import read_csv, write_csv
from kneeoa.storage import CONF, read_json

MARK = {"accuracy": 0.65, "qwk": 0.76}
# Cosine lengths in epochs. A peer gets the shortest with which every seed reaches the mark.
SCHEDULES = (0.5, 0.75, 1, 1.25, 1.5, 2, 3, 4)
CONTESTANTS = ("fast", "tuned", "tuned-crop-freeze", "stock", "default")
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
            **{name: found["val"][name] for name in MARK},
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
        self, contestant: str, schedule: object, seed: int, options: list[str], measure: Any
    ) -> Row:
        key = {"contestant": contestant, "schedule": str(schedule), "seed": str(seed)}
        key |= {"weights": self.weights, "hardware": hardware(self.device)}
        for row in self.rows:
            if key.items() <= row.items():
                return row
        found = measure(self.data, options)
        places = {"seconds": 1, "accuracy": 4, "qwk": 4, "examples": 0, "images_per_second": 1}
        row = {name: key[name] for name in ("contestant", "schedule", "seed")}
        row["reached_mark"] = str(all(found[name] >= least for name, least in MARK.items()))
        row |= {name: f"{found[name]:.{n}f}" for name, n in {**places, "peak_gb": 2}.items()}
        row |= {**key, "options": shlex.join(options)}
        self.rows.append(row)
        write_csv(self.out, self.rows, bom=False)
        print(*(f"{name}={value}" for name, value in row.items()), flush=True)
        return row

    def kneeoa(self, contestant: str, seed: int) -> None:
        options = [f"model.weights={self.weights}", f"seed={seed}", "test=false"]
        options += ["experiment=fast"] if contestant == "fast" else []
        self._once(contestant, "adaptive", seed, options, run_kneeoa)

    def _peer_options(self, contestant: str, epochs: float, seed: int) -> list[str]:
        options = ["--weights", self.weights, "--epochs", str(epochs), "--seed", str(seed)]
        options += ["--workers", "8"] if self.device == "cuda" else []
        if contestant == "tuned-crop-freeze":
            fast = yaml.safe_load((CONF / "experiment/fast.yaml").read_text())
            options += ["--rows", *map(str, fast["data"]["band"]), "--lr", str(fast["optim"]["lr"])]
            options += ["--freeze", str(fast["model"]["freeze"])]
        return options

    def _attempt(self, contestant: str, epochs: float) -> list[Row]:
        """A row for each seed; none as soon as one misses the mark."""
        rows = []
        for seed in self.seeds:
            options = self._peer_options(contestant, epochs, seed)
            rows.append(self._once(contestant, epochs, seed, options, run_peer))
            if rows[-1]["reached_mark"] != "True":
                return []
        return rows

    def peer(self, contestant: str) -> list[Row]:
        """From one epoch, shortens the schedule while it succeeds, or lengthens it until then."""
        start = SCHEDULES.index(1)
        if rows := self._attempt(contestant, 1):
            for epochs in reversed(SCHEDULES[:start]):
                if not (shorter := self._attempt(contestant, epochs)):
                    break
                rows = shorter
            return rows
        for epochs in SCHEDULES[start + 1 :]:
            if rows := self._attempt(contestant, epochs):
                return rows
        sys.exit(f"{contestant} did not reach the mark.")

    def stock(self) -> None:
        """Derived: a short run's throughput, over the examples that the tuned loop needed."""
        tuned = self.peer("tuned")[0]

        def derive(data: Path, options: list[str]) -> Row:
            found = run_peer(data, options)
            more = (float(tuned["examples"]) - found["examples"]) / found["images_per_second"]
            found |= {name: float(tuned[name]) for name in (*MARK, "examples")}
            return {**found, "seconds": found["seconds"] + more}

        options = [*self._peer_options("stock", 0.03, self.seeds[0]), "--stock"]
        self._once("stock", "derived from tuned", self.seeds[0], options, derive)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contestants", nargs="*", help=f"of {', '.join(CONTESTANTS)}; default: all")
    parser.add_argument("--data", type=Path, default=os.environ.get("KNEEOA_DATA"))
    parser.add_argument("--weights", default="densenet121.ra_in1k")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--out", type=Path, default=ROOT / "results/speed.csv")
    args = parser.parse_args()
    if args.data is None or not {*args.contestants} <= {*CONTESTANTS}:
        parser.error("set KNEEOA_DATA to the kneeKL224 folder, and name only known contestants")
    find_weights(args.weights)  # Downloads, so that no contestant's clock does.
    bench = Bench(args.data.resolve(), args.weights, args.seeds, args.out)
    first, *others = args.seeds
    turns = [("fast", first), ("tuned", first), *(("fast", seed) for seed in others)]
    turns += [(contestant, first) for contestant in CONTESTANTS[2:]]
    for contestant, seed in turns:
        if contestant not in (args.contestants or CONTESTANTS):
            continue
        if contestant == "stock":
            bench.stock()
        elif contestant.startswith("tuned"):
            bench.peer(contestant)
        else:
            bench.kneeoa(contestant, seed)


if __name__ == "__main__":
    main()
