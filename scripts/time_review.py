"""How long a reader waits in `kneeoa review`, in Chromium, and for `kneeoa adapt`.

Adds to results/waits.csv. Keep the machine idle.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path
from statistics import median

import tables
from composites import write_film
from playwright.sync_api import Page, sync_playwright
from timing import timed

from kneeoa.runs.provenance import hardware
from kneeoa.spreadsheet import write_csv

_FILMS, _ANSWERS, _THINKING = 10_000, 30, 1000
# Milliseconds from a key to the frame that shows the next knee.
_NEXT = """async () => {
    const [start, before] = [performance.now(), document.body.dataset.knee];
    document.dispatchEvent(new KeyboardEvent("keydown", { key: "2" }));
    while (document.body.dataset.knee === before) await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""


def _record(what: str, given: str, seconds: float, megabytes: str = "") -> None:
    row = {"what": what, "input": given, "seconds": f"{seconds:.2f}", "peak_MB": megabytes}
    tables.record(
        tables.RESULTS / "waits.csv", [row | {"hardware": hardware("cpu")}], "what", "input"
    )


def _review(page: Page, sources: list[Path], folder: Path, given: str) -> None:
    """The folder holds links to the `sources`, over and over."""
    folder.mkdir()
    for number, source in zip(range(_FILMS), cycle(sources)):
        (folder / f"{number}{source.suffix}").symlink_to(source)
    command = [sys.executable, "-m", "kneeoa", "review", str(folder), "--no-browser"]
    started, waits = time.time(), []
    with subprocess.Popen([*command, f"--labels={folder}.csv"], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            page.goto(server.stdout.readline().decode())
            page.wait_for_selector("body[data-knee]")
            _record("`review`, to the first knee", given, time.time() - started)
            for _ in range(_ANSWERS):
                page.wait_for_timeout(_THINKING)
                waits.append(page.evaluate(_NEXT) / 1000)
        finally:
            server.terminate()
    _record("`review`, to the next knee: median", given, median(waits))
    _record(f"`review`, to the next knee: longest of {_ANSWERS}", given, max(waits))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("KNEEOA_DATA"))
    if (data := parser.parse_args().data) is None:
        parser.error("set KNEEOA_DATA to the kneeKL224 folder")
    crops = sorted(data.resolve().glob("val/*/*.png"))
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        scratch, films = Path(name), [Path(name, f"{number}.dcm") for number in range(10)]
        for number, film in enumerate(films):
            write_film(film, [crops[number], crops[-1 - number]], number)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for kind, sources in (("crops", crops), ("films", films)):
            with browser.new_page(viewport={"width": 1366, "height": 768}) as page:
                _review(page, sources, scratch / kind, f"{_FILMS:,} {kind}")
        knees = sorted(data.resolve().parent.glob("digital-knee-sample/*/*"))[::6][-50:]
        write_csv(scratch / "50.csv", ({"path": path, "KL": path.parent.name} for path in knees))
        command = ["-m", "kneeoa", "adapt", f"{scratch}/50.csv", f"--out={scratch}/model"]
        started, _, memory = timed(command, {})
        _record("`adapt`", "50 knees", time.time() - started, f"{memory * 1000:.0f}")


if __name__ == "__main__":
    main()
