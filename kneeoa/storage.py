"""Where files live, and writing them so that a crash never leaves half of one."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import platformdirs

from kneeoa.errors import UserError

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries conf/ inside the package; a checkout keeps it at the top.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
SHIPPED = _PACKAGE / "shipped"
PARTIAL = ".partial"


def private_folder(path: Path) -> Path:
    """Makes a folder of kneeoa's own, which git ignores and only its owner can read."""
    path.mkdir(parents=True, exist_ok=True)
    path.chmod(0o700)
    if not (path / ".gitignore").exists():
        write_text(path / ".gitignore", "*\n")
    return path


def marker(folder: Path, command: str) -> Path:
    """The file by which a folder is known to hold a command's results."""
    return folder / f".kneeoa-{command}"


def shareable(*paths: Path) -> None:
    """Lets a copy of these files be read by others. Files are otherwise their owner's alone."""
    for path in paths:
        path.chmod(0o644)


def cache_folder(name: str) -> Path:
    """A private folder under KNEEOA_CACHE, or under the user's cache folder."""
    root = os.environ.get("KNEEOA_CACHE") or platformdirs.user_cache_dir("kneeoa")
    return private_folder(Path(root).expanduser().resolve() / name)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Opens a file that takes the place of `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, name = tempfile.mkstemp(PARTIAL, f".{path.name}.", path.parent)
    partial = Path(name)
    try:
        with os.fdopen(handle, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as file:
        file.write(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="surrogateescape"))


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Copy it again from its source.") from error


def check_format(found: object, known: int, path: Path) -> None:
    """Refuses stored content of a format that this release does not know."""
    if found not in range(1, known + 1):
        raise UserError(
            f"{path} has format version {found}; this kneeoa reads up to version {known}. "
            "Upgrade kneeoa to open it."
        )
