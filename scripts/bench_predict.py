"""Grading, from a cold command to its CSV file: the shipped model against timm's DenseNet169.

Writes results/grading.csv. Contestants take turns on the CPU. Keep the machine idle.
"""

import argparse
import itertools
import os
import tempfile
import time
from pathlib import Path
from statistics import median

import tables
from composites import write_film
from safetensors.numpy import save_file
from timing import timed

from kneeoa.models.bundle import SHIPPED_MODEL, load_bundle
from kneeoa.runs.provenance import hardware

# Status 1 only says that some image was turned away.
KNEEOA = ["-c", "from kneeoa.cli import main; main()", "predict", "--device=cpu"]
FAST = "--precision int8 --no-mirror"
# Input, and the options of each contestant. The peer's start with --views.
CASES = {
    "1 crop": ["--views 1", "", FAST],
    "2000 crops": [
        "--views 1",
        FAST,
        "--precision bf16 --no-mirror",
        "--no-mirror",
        "--views 2",
        "--precision int8",
        "",
    ],
    "100 crops": [FAST],
    "20000 crops": [FAST],
    "40 films": ["--views 1", FAST, ""],
}


def _fill(folder: Path, case: str, crops: list[Path]) -> int:
    count, kind = case.split()
    folder.mkdir()
    for number, crop in zip(range(int(count)), itertools.cycle(crops)):
        if kind == "films":
            write_film(folder / f"{number}.dcm", [crop, crops[-1 - number]], number)
        else:
            (folder / f"{number}.png").symlink_to(crop)
    return int(count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("KNEEOA_DATA"))
    parser.add_argument("--out", type=Path, default=tables.RESULTS / "grading.csv")
    args = parser.parse_args()
    if args.data is None:
        parser.error("set KNEEOA_DATA to the kneeKL224 folder")
    crops = sorted(args.data.resolve().glob("val/*/*.png"))
    with tempfile.TemporaryDirectory() as name:
        scratch, own = Path(name), load_bundle(SHIPPED_MODEL).weights
        backbone = {k.partition(".")[2]: v for k, v in own.items() if k.startswith("backbone.")}
        save_file(backbone, scratch / "peer")
        peer = ["scripts/timm_predict.py", f"--weights={scratch / 'peer'}"]
        for case, contestants in CASES.items():
            count, out = _fill(scratch / case, case, crops), scratch / "grades.csv"
            for options in contestants:
                is_peer, times = options.startswith("--views"), []
                for _ in range(3 if count == 1 else 1):
                    out.unlink(missing_ok=True)
                    given = [str(scratch / case), f"--out={out}", *options.split()]
                    started, _, memory = timed([*(peer if is_peer else KNEEOA), *given], {})
                    times.append(time.time() - started)
                    if len(out.read_bytes().splitlines()) < count:
                        raise SystemExit("The contestant did not finish.")
                command = f"{'timm_predict.py' if is_peer else 'kneeoa predict'} {options}"
                row: dict[str, object] = {
                    "input": case,
                    "command": f"`{command.strip()}`",
                    "seconds": f"{median(times):.1f}",
                    "files_a_second": f"{count / median(times):.1f}",
                    "peak_MB": f"{memory * 1000:.0f}",
                    "hardware": hardware("cpu"),
                }
                tables.record(args.out, [row], "input", "command")


if __name__ == "__main__":
    main()
