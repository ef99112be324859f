"""`data.exclude`: files, folders, globs, and text files that list them."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from kneeoa.data.cells import read_text
from kneeoa.errors import UserError, listing


def is_list(entry: str) -> bool:
    return entry.endswith(".txt") and Path(entry).is_file()


class Exclusions:
    """Matches entries against a file's name and the folders that hold it."""

    def __init__(self, entries: list[str], root: Path):
        lines = [
            x for e in entries for x in (read_text(Path(e)).splitlines() if is_list(e) else [e])
        ]
        self.entries = {Path(x.strip().replace("\\", "/")).as_posix() for x in lines if x.strip()}
        self.root, self.used = root, set[str]()
        # Only * and ? are wild: brackets are common in file names.
        self.globs = {e: e.replace("[", "[[]") for e in self.entries if {*e} & {*"*?"}}
        self.on_disk = {
            way(entry): entry
            for entry in self.entries
            for way in (os.path.realpath, os.path.abspath)
        }

    def __call__(self, path: Path) -> bool:
        if not self.entries:
            return False
        parts = (path.relative_to(self.root) if path.is_relative_to(self.root) else path).parts
        spans = {"/".join(parts[a:b]) for b in range(len(parts) + 1) for a in range(b)}
        hits = spans & self.entries
        hits |= {e for e, glob in self.globs.items() if any(fnmatchcase(s, glob) for s in spans)}
        hits |= {self.on_disk[p] for p in map(str, (path, *path.parents)) if p in self.on_disk}
        self.used |= hits
        return bool(hits)


def require_all_used(sources: Sequence[Exclusions]) -> None:
    """A mistyped entry would silently keep its file. Each must match in some source."""
    entries = {entry for source in sources for entry in source.entries}
    if unused := sorted(entries.difference(*(source.used for source in sources))):
        raise UserError(f"These match no file. Mend or drop them in data.exclude:{listing(unused)}")
