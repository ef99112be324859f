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

import fracatlas
import tables
from composites import write_film
from safetensors.numpy import save_file
from timing import ROOT, timed

from kneeoa.models.bundle import SHIPPED_MODEL, load_bundle
from kneeoa.runs.provenance import hardware

# Status 1 only says that some image was turned away.
KNEEOA = ["-P", "-c", "from kneeoa.cli import main; main()", "predict", "--device=cpu"]
EARLIER = "(earlier release)"
# Input, and the options of each contestant. The peer's start with --views.
CASES = {
    "1 crop": ["--views 2", "", "--precision fp32", EARLIER],
    "500 crops": ["--views 2", "", "--precision fp32", "--views 1", "--no-mirror"],
    "5000 crops": [""],
    "200 legs": ["", EARLIER],
    "40 films": ["", EARLIER],
}


def _fill(folder: Path, case: str, data: Path) -> int:
    count, kind = case.split()
    files = sorted(data.glob("val/*/*.png"))
    if kind == "legs":
        held_out = fracatlas.listed(data.parent / "fracatlas", held_out=True)
        files = [film.path for film in held_out if film.kind == "frontal leg"]
    folder.mkdir()
    for number, file in zip(range(int(count)), itertools.cycle(files)):
        if kind == "films":
            write_film(folder / f"{number}.dcm", [file, files[-1 - number]], number)
        else:
            (folder / f"{number}{file.suffix}").symlink_to(file)
    return int(count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("KNEEOA_DATA"))
    parser.add_argument("--out", type=Path, default=tables.RESULTS / "grading.csv")
    parser.add_argument("--earlier", type=Path, help="a checkout of a release to compare with")
    parser.add_argument("--only", nargs="+", choices=CASES, default=[*CASES], help="the inputs")
    args = parser.parse_args()
    if args.data is None:
        parser.error("set KNEEOA_DATA to the kneeKL224 folder")
    with tempfile.TemporaryDirectory() as name:
        scratch, own = Path(name), load_bundle(SHIPPED_MODEL).weights
        backbone = {k.partition(".")[2]: v for k, v in own.items() if k.startswith("backbone.")}
        save_file(backbone, scratch / "peer")
        peer = ["scripts/timm_predict.py", f"--weights={scratch / 'peer'}"]
        for case in args.only:
            count, out = _fill(scratch / case, case, args.data.resolve()), scratch / "grades.csv"
            for options in (own for own in CASES[case] if own != EARLIER or args.earlier):
                is_peer, times = options.startswith("--views"), []
                code = {"PYTHONPATH": str(args.earlier.resolve() if options == EARLIER else ROOT)}
                given = [str(scratch / case), f"--out={out}", *options.replace(EARLIER, "").split()]
                for _ in range(3 if count == 1 else 1):
                    out.unlink(missing_ok=True)
                    started, _, memory = timed([*(peer if is_peer else KNEEOA), *given], code)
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
