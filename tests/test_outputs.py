import itertools
import os
import random
import resource
import shutil
import signal
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

import kneeoa
from kneeoa.cli import main
from kneeoa.inference.finder import Grade
from kneeoa.inference.predict import predict
from kneeoa.outputs import Occupied, OutputFile, OutputFolder
from kneeoa.spreadsheet import read_csv
from kneeoa.storage import marker, write_bytes
from kneeoa.tasks import load_task

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
TASK = load_task("oa")


def fill(folder, files, meanwhile=lambda: None, **options):
    with OutputFolder(folder, "audit", **options).writing() as stage:
        for name, content in files.items():
            write_bytes(stage / name, content)
        meanwhile()


def visible(folder):
    files = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
    return {name: p.read_bytes() for name, p in files.items() if "/." not in f"/{name}"}


def grade(out, names, after_each=lambda: None):
    """`predict` with a grader that needs no model."""

    def stream(files):
        for path in files:
            yield Grade(path, "ok", 1, "KL2-4", (0.25, 0.75))
            after_each()

    grader = SimpleNamespace(task=TASK, synthetic=False, stream=stream)
    predict([Path(__file__), *map(Path, names)], lambda: grader, out, None, 0)


def in_child(work):
    """The exit status of a forked process that does `work`."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        work()
        os._exit(0)
    finally:
        os._exit(1)


def killed(work, step, how=signal.SIGKILL):
    """Whether `work` was stopped, at the `step`th call, line or return in kneeoa's own code."""
    steps = itertools.count()

    def trace(frame, event, arg):
        if not frame.f_code.co_filename.startswith(kneeoa.__path__[0]):
            return None
        if next(steps) == step:
            signal.raise_signal(how)
        return trace

    def traced():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.settrace(trace)
        work()

    status = in_child(traced)
    assert status in (0, -signal.SIGKILL if how == signal.SIGKILL else 1)
    return bool(status)


def moments(seed):
    """Steps from the first on, a random few apart."""
    rng = random.Random(seed)
    return itertools.accumulate(rng.randint(1, 24) for _ in itertools.count())


@pytest.mark.parametrize(("seed", "how"), [(0, signal.SIGKILL), (1, signal.SIGINT)])
def test_a_kill_at_any_moment_leaves_each_file_old_or_new(seed, how, tmp_path):
    rng, names = random.Random(seed), ["a.csv", "b.html", "figures/c.png", "row-1/figures/d.png"]
    old, new = ({name: rng.randbytes(4) for name in rng.sample(names, 3)} for _ in range(2))
    mine, outcomes = {"figures/mine.png": b"mine"}, []
    for step in moments(seed):
        fill(folder := tmp_path / str(step), old)
        write_bytes(folder / "figures/mine.png", b"mine")
        if not killed(partial(fill, folder, new), step, how):
            break
        outcomes.append(after := visible(folder))
        for name in old | new | after:
            assert after.get(name) in ((old | mine).get(name), (new | mine).get(name))
        assert how == signal.SIGKILL or after in (old | mine, new | mine)
        fill(folder, {"a.csv": b"last"})
        assert visible(folder) == {"a.csv": b"last", **mine}
    assert old | mine in outcomes and new | mine in outcomes


def test_a_killed_first_call_does_not_block_the_second(tmp_path):
    for step in moments(0):
        if not killed(partial(fill, folder := tmp_path / str(step), {"a.csv": b"1"}), step):
            break
        fill(folder, {"b.csv": b"2"})
        assert visible(folder) == {"b.csv": b"2"}


def test_a_kill_at_any_moment_leaves_the_grades_old_or_new_and_keeps_finished_rows(tmp_path):
    grade(tmp_path / "new.csv", "cd")
    new, outcomes = (tmp_path / "new.csv").read_bytes(), set()
    for step in moments(0):
        out, count = tmp_path / f"{step}/g.csv", tmp_path / f"{step}.count"
        grade(out, "ab")
        old = out.read_bytes()
        with count.open("wb", buffering=0) as rows:
            if not killed(lambda: grade(out, "cd", lambda: rows.write(b".")), step):  # noqa: B023
                break
        left = visible(out.parent)
        kept = left.get("g.unfinished.csv", b"")
        assert left["g.csv"] in (old, new)
        assert new.startswith(kept) and kept[-1:] in (b"", b"\n")
        assert left["g.csv"] == new or len(kept.splitlines()[1:]) >= count.stat().st_size
        outcomes.add((left["g.csv"] == new, bool(kept)))
        grade(out, "ab")
        assert visible(out.parent) == {**left, "g.csv": old}
    assert outcomes >= {(False, False), (False, True), (True, True)}


def test_a_full_disk_leaves_the_earlier_grades_and_whole_rows(tmp_path):
    grade(out := tmp_path / "g.csv", "ab")
    old = out.read_bytes()

    def until_full():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        grade(out, map(str, range(100)))

    assert in_child(until_full) == 1
    assert out.read_bytes() == old
    assert (tmp_path / "g.unfinished.csv").read_bytes().endswith(b"\r\n")
    assert len(read_csv(tmp_path / "g.unfinished.csv")) > 10


def test_untouched_results_are_replaced_after_a_move_and_added_files_stay(tmp_path):
    fill(tmp_path / "out", {"a.csv": b"1", "figures/c.png": b"1", "row-1/d.csv": b"1"})
    moved = shutil.copytree(tmp_path / "out", tmp_path / "moved", copy_function=shutil.copyfile)
    (moved / "figures/mine.png").write_bytes(b"mine")
    fill(moved, {"a.csv": b"2"})
    assert visible(moved) == {"a.csv": b"2", "figures/mine.png": b"mine"}
    assert not (moved / "row-1").exists()


def link_away(path):
    path.symlink_to(path.rename(path.parents[1] / "elsewhere"))


@pytest.mark.parametrize(
    "change",
    [
        lambda out: (out / "a.csv").write_bytes(b"2"),
        lambda out: (out / "figures/c.png").write_bytes(b"2"),
        lambda out: (out / "a.csv").chmod(0o444),
        lambda out: (out / "sometimes.txt").write_bytes(b"mine"),
        lambda out: link_away(out / "a.csv"),
        lambda out: link_away(out / "figures"),
        lambda out: marker(out, "audit").write_bytes(b""),  # as release 0.4 left it
        lambda out: marker(out, "audit").unlink(),
    ],
)
def test_a_change_stops_the_call_before_its_work(change, tmp_path):
    fill(out := tmp_path / "out", {"a.csv": b"1", "figures/c.png": b"1"})
    change(out)
    with pytest.raises(Occupied, match="--out"):
        OutputFolder(out, "audit", ["sometimes.txt"])


def test_a_change_during_the_work_loses_neither_side(tmp_path):
    fill(out := tmp_path / "out", {"a.csv": b"1", "b.csv": b"1"})
    with pytest.raises(Occupied, match=r"new results are in .*new"):
        fill(out, {"a.csv": b"2", "b.csv": b"2"}, lambda: (out / "b.csv").write_bytes(b"mine"))
    assert visible(out) == {"a.csv": b"1", "b.csv": b"mine", "new/a.csv": b"2", "new/b.csv": b"2"}
    with pytest.raises(Occupied, match=r"g\.new\.csv"):
        grade(tmp_path / "g.csv", "ab", lambda: (tmp_path / "g.csv").write_text("mine"))
    assert (tmp_path / "g.csv").read_text() == "mine"
    assert len(read_csv(tmp_path / "g.new.csv")) == 3


def test_two_calls_at_once_do_not_mix(tmp_path):
    def second():
        with pytest.raises(Occupied, match="Another call"):
            fill(tmp_path, {"a.csv": b"2", "b.csv": b"2"})

    fill(tmp_path, {"a.csv": b"1"}, second)
    assert visible(tmp_path) == {"a.csv": b"1"}


def test_a_record_reaches_nothing_outside_its_folder(tmp_path):
    fill(out := tmp_path / "out", {"a.csv": b"1"})
    (out / "a.csv").rename(outside := tmp_path / "a.csv")
    record = marker(out, "audit").read_text()
    for name in ("../a.csv", str(outside)):
        marker(out, "audit").write_text(record.replace("a.csv", name))
        fill(out, {})
        assert outside.exists()


def test_only_a_new_folder_is_made_private(tmp_path):
    (shared := tmp_path / "shared").mkdir()
    shared.chmod(0o775)
    for folder in (shared, tmp_path / "new"):
        fill(folder, {"a.csv": b"1"})
        assert (folder / "a.csv").stat().st_mode & 0o777 == 0o600
    assert [p.stat().st_mode & 0o777 for p in (shared, tmp_path / "new")] == [0o775, 0o700]
    (shared / ".gitignore").write_text("mine")
    fill(shared, {})
    assert (shared / ".gitignore").read_text() == "mine"


def test_a_file_behind_a_link_is_written_where_it_lies(tmp_path):
    (tmp_path / "link.csv").symlink_to(tmp_path / "store/g.csv")
    for content in (b"1", b"2"):
        with OutputFile(tmp_path / "link.csv").writing() as staged:
            staged.write_bytes(content)
    assert (tmp_path / "link.csv").is_symlink()
    assert (tmp_path / "store/g.csv").read_bytes() == b"2"


def test_export_replaces_only_its_own_file(tmp_path, monkeypatch):
    def export(model, task, out):
        out.write_bytes(b"graph")
        return {"classes": "[]", "input": ""}

    monkeypatch.setattr("kneeoa.inference.export.export", export)
    command = ["export", f"--out={tmp_path / 'm.onnx'}"]
    assert main(command) == main(command) == 0
    (tmp_path / "m.onnx").write_bytes(b"graph, quantised")
    assert main(command) == 1
    assert visible(tmp_path) == {"m.onnx": b"graph, quantised"}
