"""The paper's Tables 4-7 and an ablation of its method, on kneeKL224.

Each step is a Hydra sweep below --runs, which resumes where it stopped. A step's rows replace its
earlier ones in --results as soon as it ends, and its table is printed. A step first trains the run
that it is measured against, if that is not there yet.
"""

import argparse
import os
import random
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import tables
from timing import ROOT

from kneeoa.data.sources import read_source
from kneeoa.errors import UserError
from kneeoa.evaluation.paired import differences
from kneeoa.evaluation.results import Scored, read_predictions
from kneeoa.runs.overrides import checked, quoted
from kneeoa.runs.stored import CONFIG_FILE, HISTORY_FILE, Run, find_runs
from kneeoa.runs.sweep import SWEEP_FILE
from kneeoa.runs.variants import Variant
from kneeoa.spreadsheet import read_csv
from kneeoa.storage import read_json, write_text
from kneeoa.tasks import load_task

Row = dict[str, Any]
TASKS = ("5class", "3class", "2class")
# [29] watches validation accuracy with a patience of 50.
RESNET = "model.weights=resnet34.a1_in1k stopping.monitor=accuracy stopping.static_patience=50"
SCREEN = "test=false report.pages=false"
SMALL = f"model.weights=resnet18.a1_in1k data.size=112 {SCREEN}"
FIXED = "stopping=none trainer.max_epochs=20"
MICRO = "stopping=micro trainer.max_epochs=20"
# The plain recipe under each stopping rule. Every rule gets the same cool-down and averaging.
RULES = {
    "macro-and-micro": "",
    "eq-5-as-written": "stopping.macro.window=null",
    "fixed-epochs": FIXED,
    "macro-only": "stopping=macro",
    "no-batch-growth": "stopping.macro.batch_growth=1",
}
# These change one factor of fixed-epochs, so that the luck of the stop does not drown its effect.
PARTS = {
    "micro-only": MICRO,
    "micro-on-validation": f"{MICRO} stopping.micro.watch=val",
    "delta-gradient": f"{FIXED} loss.gradient=delta",
    "no-front-end": f"{FIXED} model.front_end=false",
    "front-end-at-full-rate": f"{FIXED} optim.front_end_rate=1",
    "balanced": f"{FIXED} data.per_grade=1156",  # a fifth of the training split: as long a pass
    "no-clipping": f"{FIXED} optim.clip_norm=null",
}
# Clipping the gradient's norm undoes δ, so the two gradients also meet without it.
UNCLIPPED = {"delta-unclipped": f"{PARTS['no-clipping']} loss.gradient=delta"}
GROUPS = {"macro-and-micro": RULES, "fixed-epochs": PARTS, "no-clipping": UNCLIPPED}  # by base
ABLATIONS = RULES | PARTS | UNCLIPPED
# The default recipe's stop against static patience, on seeds that had no part in choosing it.
PATIENCE = {f"patience-{n}": f"stopping=static stopping.static_patience={n}" for n in (3, 10)}
FRESH_SEEDS = "11,12,13"
# By step: how many training images, and whether the network is DenseNet169.
STOPS = {
    "stop-300": (300, False),
    "stop-1500": (1500, False),
    "stop-all": (None, False),
    "stop-densenet": (1500, True),
}
METHODS = ("adaptive", "standard", "resnet34", "classical")
STEPS = (*ABLATIONS, *STOPS, *METHODS)
# What the published rows were measured with.
WEIGHTS, SEEDS, IMAGES = "densenet121.ra_in1k", "0,1,2", 8260


def train(arguments: Sequence[str]) -> int:
    return subprocess.call([sys.executable, str(ROOT / "train.py"), *arguments])


def _arguments(sweep: Path) -> list[str]:
    given = read_json(sweep / SWEEP_FILE)["arguments"]
    return [item for item in given if not item.startswith("hydra.sweep.dir=")]


def _data(sweep: Path) -> Path:
    record = read_json(sweep / SWEEP_FILE)
    return Path(record["directory"], Path(record["KNEEOA_DATA"]).expanduser()).resolve()


def _test_row(scored: Scored, method: str, run: Run) -> Row:
    found = scored.summary()
    row: Row = {"task": scored.task.name, "method": method, "seed": run.settings["seed"]}
    row |= tables.with_intervals(found, "accuracy", "precision", "recall", "f1", "qwk")
    row |= {name: run.metrics[name] for name in ("epochs", "examples", "seconds")}
    row |= {f"weighted_{name}": round(value, 4) for name, value in found["weighted"].items()}
    return row | {"trained_on": run.metrics["task"], **_origin(run)}


def _command(arguments: list[str]) -> str:
    return f"python train.py {' '.join(arguments)}"


def _origin(run: Run) -> Row:
    return {
        "weights": run.metrics["weights"],
        "hardware": run.record["hardware"],
        "command": _command(_arguments(run.path.parent)),
    }


def _ablation_row(variant: Variant, base: Variant) -> Row:
    runs = variant.runs
    row: Row = {"seeds": " ".join(str(run.settings["seed"]) for run in runs)}
    sides = (
        [read_predictions(r.path, own.task)["val"] for r in own.runs] for own in (variant, base)
    )
    paired = differences(next(sides), next(sides), ("qwk", "accuracy"))
    for metric, (difference, bounds) in paired.items():
        values, (low, high) = variant.values("val", metric), bounds or (0, 0)
        row |= {metric: fmean(values), f"{metric}_sd": stdev(values) if values[1:] else ""}
        row |= {f"{metric}_delta": difference, f"{metric}_low": low, f"{metric}_high": high}
    for cost in ("epochs", "examples", "seconds"):
        row[cost] = fmean(run.metrics[cost] for run in runs)
    epochs = [epoch for run in runs for epoch in read_csv(run.path / HISTORY_FILE)]
    row["epochs_cut"] = sum(epoch["consumed"] != epoch["planned"] for epoch in epochs) / len(runs)
    rounded = {key: round(v, 4) if isinstance(v, float) else v for key, v in row.items()}
    return rounded | _origin(runs[0])


def _kept_alike(run: Run) -> float:
    """The QWK of the epoch that `stopping.calibrated=true` keeps. That setting moves no stop."""
    history = read_csv(run.path / HISTORY_FILE)
    return float(min(history, key=lambda epoch: float(epoch["val_calibrated_loss"]))["val_qwk"])


@dataclass
class Reproduction:
    runs: Path
    results: Path
    weights: str
    seeds: str
    changes: list[str]
    tasks: Sequence[str] = TASKS
    fresh_seeds: str = FRESH_SEEDS

    def _changed(self, overrides: str) -> list[str]:
        changed = {item.partition("=")[0] for item in self.changes}
        own = [item for item in shlex.split(overrides) if item.partition("=")[0] not in changed]
        return ["-m", *own, *self.changes]

    def sweep(self, name: str, overrides: str) -> list[Run]:
        """Runs or resumes a sweep. Its jobs are checked against today's config and data."""
        folder, arguments = self.runs / name, self._changed(overrides)
        record = folder / SWEEP_FILE
        if record.exists() and not any(folder.glob(f"*/{CONFIG_FILE}")):
            shutil.rmtree(folder)  # It failed before any job began, perhaps on a mistyped value.
        if not record.exists():
            status = train([*arguments, f"hydra.sweep.dir={quoted(str(folder))}"])
        elif (stored := _data(folder)) != Path(os.environ["KNEEOA_DATA"]).expanduser().resolve():
            sys.exit(f"{folder} holds a sweep on other data, {stored}. Move it, or change --runs.")
        elif _arguments(folder) != checked(arguments):
            sys.exit(f"{folder} holds a sweep with other settings. Move it, or change --runs.")
        else:
            status = train([f"resume={folder}"])
        if status:
            sys.exit(status)
        return find_runs([folder])

    def _variant(self, name: str, overrides: dict[str, str]) -> Variant:
        """A sweep for each seed, so that seeds can be added."""
        sweeps = (self.sweep(f"{name}/seed-{s}", f"{own} seed={s}") for s, own in overrides.items())
        return Variant([run for runs in sweeps for run in runs])

    def ablate(self, name: str) -> None:
        against = next(base for base, group in GROUPS.items() if name in group)
        variants = {
            own: self._variant(
                f"ablation/{own}",
                dict.fromkeys(self.seeds.split(","), f"recipe=plain {SMALL} {ABLATIONS[own]}"),
            )
            for own in dict.fromkeys((against, name))
        }
        row = {"variant": name, "against": against}
        row |= _ablation_row(variants[name], variants[against])
        tables.record(self.results / "ablation.csv", [row], "variant")
        self._show("ablation", tables.Tables(self.results).ablation(against))

    def _only(self, images: int | None, seed: str) -> str:
        """The override that leaves so many training images, of random patients."""
        if images is None:
            return ""
        train = [r for r in read_source(os.environ["KNEEOA_DATA"]).records if r.split == "train"]
        train.sort(key=lambda record: random.Random(f"{seed} {record.patient}").random())
        path = self.runs / f"all-but-{images}-seed-{seed}.txt"
        write_text(path, "".join(f"{record.path.name}\n" for record in train[images:]))
        return shlex.quote(f"data.exclude={os.path.relpath(path)}")

    def stop(self, step: str) -> None:
        (images, densenet), seeds = STOPS[step], self.fresh_seeds.split(",")
        network = f"{shlex.quote(f'model.weights={self.weights}')} {SCREEN}" if densenet else SMALL
        # DenseNet169 takes too long for more than one seed.
        data = {seed: self._only(images, seed) for seed in (seeds[:1] if densenet else seeds)}
        variants = {
            name: self._variant(
                f"{step}/{name}", {seed: f"{network} {rule} {own}" for seed, own in data.items()}
            )
            for name, rule in ({"default": ""} | PATIENCE).items()
        }
        rows = [
            {"step": step, "variant": name, **_ablation_row(variant, variants["default"])}
            for name, variant in variants.items()
        ]
        for row, variant in zip(rows, variants.values(), strict=True):
            row["qwk_kept_alike"] = round(fmean(map(_kept_alike, variant.runs)), 4)
            del row["seconds"]  # These runs may share the machine.
        tables.record(self.results / "stopping.csv", rows, "step", "variant")
        self._show("stopping", tables.Tables(self.results).stopping())

    def _show(self, file: str, table: list[tables.Row]) -> None:
        print(f"\nRecorded in {self.results / file}.csv:\n\n{tables.markdown(table)}", flush=True)

    def _adaptive_epochs(self, task: str) -> int:
        """A recorded row with the same command serves, wherever it was trained."""
        command = _command(checked(self._changed(self._protocol("adaptive", task))))
        for row in tables.Tables(self.results).read("paper"):
            if row["command"] == command:
                return int(row["epochs"])
        return int(self.paper_run("adaptive", task).metrics["epochs"])

    def _protocol(self, method: str, task: str) -> str:
        """As in the paper, the other methods get at most the adaptive run's epochs."""
        network = RESNET if method == "resnet34" else shlex.quote(f"model.weights={self.weights}")
        recipe = "experiment=paper"
        if method != "adaptive":
            recipe = f"experiment=standard trainer.max_epochs={self._adaptive_epochs(task)}"
        return f"{recipe} task={task} {network}"

    def paper_run(self, method: str, task: str) -> Run:
        return self.sweep(f"paper/{method}-{task}", self._protocol(method, task))[0]

    def compare(self, method: str) -> None:
        """The comparators' networks train once, on 5class."""
        for task in map(load_task, self.tasks):
            own = task.name if method in ("adaptive", "standard") else TASKS[0]
            run = self.paper_run("standard" if method == "classical" else method, own)
            if method == "classical":
                import classical

                found = classical.classify(run.path, task)
                rows = [_test_row(scored, name, run) for name, scored in found.items()]
            else:
                test = read_predictions(run.path, load_task(own))["test"]
                coarse = Scored(task, test.records, test.task.coarsen(test.probabilities, task))
                rows = [_test_row(coarse, method, run)]
            tables.record(self.results / "paper.csv", rows, "task", "method", "seed")
            self._show("paper", tables.Tables(self.results).paper(task.name))

    def step(self, name: str) -> None:
        if name in STOPS:
            self.stop(name)
        elif name in ABLATIONS:
            self.ablate(name)
        else:
            self.compare(name)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("steps", nargs="*", help=f"of {', '.join(STEPS)}; default: all")
    add("--runs", type=Path, default=ROOT / "runs/reproduce", help="the folder of the sweeps")
    add(
        "--results",
        type=Path,
        help="the folder of the rows; default: results/, which fills docs/results.md, or "
        "RUNS/results if the data, --weights, --seeds or --set are not the published ones",
    )
    add("--weights", default=WEIGHTS, help="of the DenseNets")
    add("--seeds", default=SEEDS, help="of the ablation")
    add("--fresh-seeds", default=FRESH_SEEDS, help="of the stop steps")
    add("--task", action="append", choices=TASKS, help="of the paper's tables")
    add("--set", action="append", default=[], help="KEY=VALUE for every run")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    args = _parser().parse_args(arguments)
    steps = args.steps or STEPS
    if unknown := [name for name in steps if name not in STEPS]:
        raise UserError(f"There is no step {unknown[0]}. The steps are {', '.join(STEPS)}.")
    if "classical" in steps and not (find_spec("skimage") and find_spec("sklearn")):
        raise UserError("The step classical needs: pip install --editable '.[reproduce]'")
    if not os.environ.get("KNEEOA_DATA"):
        raise UserError("Set KNEEOA_DATA to the kneeKL224 folder.")
    data = read_source(os.environ["KNEEOA_DATA"])
    runs = args.runs.resolve()
    given = (args.weights, args.seeds, len(data.records), args.set)
    own = tables.RESULTS if given == (WEIGHTS, SEEDS, IMAGES, []) else runs / "results"
    results = (args.results or own).resolve()
    work = Reproduction(
        runs, results, args.weights, args.seeds, args.set, args.task or TASKS, args.fresh_seeds
    )
    for name in steps:
        work.step(name)


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("\nInterrupted. The same command continues from the last finished epoch.")
