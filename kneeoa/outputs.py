"""The one rule for what a command writes.

An output appears whole or not at all, and replaces only what kneeoa wrote and nobody has changed
since. The proof is a hidden record of checksums beside the output, which moves with its folder.
"""

import itertools
import json
import shutil
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

from filelock import FileLock, Timeout

from kneeoa.errors import UserError, listing
from kneeoa.storage import checksum, marker, write_json, write_text

# By a file's name in the folder: what kneeoa may have left there.
Checksums = dict[str, list[str]]


class Occupied(UserError):
    """The place for an output holds something that would be lost."""


def numbered(path: Path) -> Iterator[Path]:
    """`name.csv`, `name-2.csv`, `name-3.csv` and so on."""
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))


def free_name(path: Path) -> Path:
    return next(name for name in numbered(path) if not name.exists(follow_symlinks=False))


def _require_unused(folder: Path, command: str, flag: str) -> None:
    if folder.exists() and not folder.is_dir():
        raise Occupied(f"{folder} is a file. Name a folder with {flag}.")
    own = marker(folder, command).name
    if folder.exists() and any(own not in child.name for child in folder.iterdir()):
        raise Occupied(
            f"{folder} already holds other files, or results that kneeoa cannot show to be "
            f"unchanged. Name a new folder with {flag}."
        )


def _make_folder(folder: Path) -> None:
    """Private if it is new. One that the user made keeps its permissions."""
    folder.mkdir(0o700, parents=True, exist_ok=True)


def _ignore_in_git(folder: Path) -> None:
    write_text(folder / ".gitignore", "*\n")


def collecting_folder(folder: Path, command: str, flag: str) -> None:
    """Opens a folder to which calls only ever add files."""
    if not marker(folder, command).exists():
        _require_unused(folder, command, flag)
        _make_folder(folder)
        marker(folder, command).touch()
        _ignore_in_git(folder)


class _Output:
    """Making one checks the place and writes nothing, so that a command stops before its work."""

    def __init__(self, path: Path, record: Path, names: Collection[str], lasting: str):
        self.path, self._record, self._names, self._lasting = path, record, names, lasting
        self._folder = record.parent
        self._stage = record.with_name(f"{record.name}.staging")
        self._require_free(names)

    def _written(self) -> Checksums | None:
        """None without a readable record, as in a folder of release 0.4 or earlier."""
        try:
            files = json.loads(self._record.read_bytes())["sha256"].items()
            return {n: [*sums] for n, sums in files if not {"/", ".."} & {*Path(n).parts}}
        except FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError:
            return None

    def _note(self, files: Checksums) -> None:
        write_json(self._record, {"sha256": files})

    def _objection(self, name: str, own: Collection[str]) -> str:
        """Why the file of this name may not be replaced or removed."""
        path = self._folder / name
        above = [self._folder / parent for parent in Path(name).parents]
        if path.resolve() != path or any(folder.is_file() for folder in above):
            return "is a link, or lies behind a link or a file"
        if not path.exists():
            return ""
        if not path.is_file():
            return "is not an ordinary file"
        if not (status := path.stat()).st_mode & stat.S_IWUSR:
            return "is read-only"
        if not status.st_size or checksum(path) in own:
            return ""
        return "has changed since kneeoa wrote it" if own else "is not known to be kneeoa's own"

    def _require_free(self, names: Collection[str]) -> None:
        written = self._written() or {}
        touched = sorted({*names, *(n for n in written if not fnmatch(n, self._lasting))})
        found = ((name, self._objection(name, written.get(name, ()))) for name in touched)
        if faults := [f"{self._folder / name} {why}" for name, why in found if why]:
            raise Occupied(
                f"Nothing is replaced, because this could be lost:{listing(faults)}\n"
                "Name another --out, or move it away first."
            )

    @contextmanager
    def _staged(self) -> Iterator[Path]:
        """Yields an empty folder whose files take their places if the block ends well."""
        lock = FileLock(self._record.with_name(f"{self._record.name}.lock"))
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise Occupied(f"Another call is writing {self.path}. Name another --out.") from None
        try:
            self._require_free(self._names)
            shutil.rmtree(self._stage, ignore_errors=True)  # what a killed call left
            self._stage.mkdir(0o700)
            yield self._stage
            self._publish()
        finally:
            shutil.rmtree(self._stage, ignore_errors=True)
            lock.release()

    def _publish(self) -> None:
        staged = sorted(path for path in self._stage.rglob("*") if path.is_file())
        new = {path.relative_to(self._stage).as_posix(): [checksum(path)] for path in staged}
        try:
            self._require_free(new)  # The user may have been at work too.
        except Occupied as error:
            error.add_note(f"The new results are in {self._set_aside()}.")
            raise
        old = self._written() or {}
        # Until the last file is in place, either version is kneeoa's own.
        self._note({name: old.get(name, []) + new.get(name, []) for name in old | new})
        kept = {name: sums for name, sums in old.items() if fnmatch(name, self._lasting)} | new
        try:
            self._swap(new, old.keys() - kept.keys())
        finally:  # Ctrl-C in the middle must not leave the files of two calls side by side.
            self._swap(new, old.keys() - kept.keys())
        self._note(kept)

    def _swap(self, new: Collection[str], stale: Collection[str]) -> None:
        for name in new:
            if (self._stage / name).exists():
                (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self._stage / name).replace(self._folder / name)
        for name in stale:
            (self._folder / name).unlink(missing_ok=True)
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):
                    (self._folder / parent).rmdir()  # only an empty one

    def _set_aside(self) -> Path:
        return self._stage.rename(free_name(self._folder / "new"))


class OutputFile(_Output):
    def __init__(self, path: Path):
        if path.exists() and not path.is_file():
            raise Occupied(f"{path} is not an ordinary file. Give --out the name of a file.")
        path = path.expanduser().resolve()
        super().__init__(path, path.with_name(f".{path.name}.kneeoa"), [path.name], "")

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields the path to write to."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._staged() as stage:
            yield stage / self.path.name

    def _set_aside(self) -> Path:
        aside = free_name(self.path.with_stem(f"{self.path.stem}.new"))
        return (self._stage / self.path.name).rename(aside)


class OutputFolder(_Output):
    """A command's results: in a new or empty folder, or in place of its earlier ones.

    Args:
        names: Files to check beforehand although the last call may not have written them.
        lasting: A pattern for earlier results that other work may read. They are never removed.
    """

    def __init__(self, path: Path, command: str, names: Collection[str] = (), lasting: str = ""):
        path, self._command = path.expanduser().resolve(), command
        super().__init__(path, marker(path, command), names, lasting)

    def _require_free(self, names: Collection[str]) -> None:
        if self._written() is None:
            _require_unused(self.path, self._command, "--out")
        super()._require_free(names)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields the folder to write into."""
        _make_folder(self.path)
        with self._staged() as stage:
            if self._written() is None:
                self._note({})
                _ignore_in_git(self.path)
            yield stage
