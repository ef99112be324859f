"""Files that are dropped on the page, or sent to be graded."""

import re
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from starlette.datastructures import UploadFile
from starlette.requests import Request

from kneeoa.errors import UserError
from kneeoa.storage import checksum, private_folder, replacing

_MOST_KEPT = 5 * 10**9


def _safe(name: str) -> str:
    """Its last part, in signs that every file system and table takes."""
    return re.sub(r"[^\w.()+,=@ -]", "_", re.split(r"[/\\]", name)[-1])[-60:].strip(". ") or "film"


@asynccontextmanager
async def received(request: Request) -> AsyncIterator[Path]:
    """A temporary file of a form's one file, or of the body with its name in `?name=`."""
    with tempfile.TemporaryDirectory() as folder:
        if request.headers.get("content-type", "").startswith("multipart/"):
            async with request.form(max_files=1) as form:
                if not (files := [f for f in form.values() if isinstance(f, UploadFile)]):
                    raise UserError("The form holds no file.")
                (path := Path(folder, _safe(files[0].filename or ""))).write_bytes(
                    await files[0].read()
                )
        else:
            path = Path(folder, _safe(request.query_params.get("name", "")))
            path.write_bytes(await request.body())
        yield path


class Dropped:
    """The folder beside the labels that keeps dropped files, so that the table can name them."""

    def __init__(self, labels: Path):
        self._folder, self._kept = labels.with_name(f"{labels.stem}-films"), 0

    def films(self) -> list[Path]:
        return sorted(self._folder.glob(f"{'[0-9a-f]' * 16}/[!.]*"))

    def keep(self, file: Path) -> Path:
        own = self._folder / checksum(file)[:16]
        if self._kept + (size := file.stat().st_size) > _MOST_KEPT:
            raise UserError(f"Past {_MOST_KEPT // 10**9} GB, name the folder to kneeoa review.")
        self._kept += size
        if not self._folder.exists():
            private_folder(self._folder)
        with file.open("rb") as source, replacing(own / file.name) as copy:
            shutil.copyfileobj(source, copy)
        return own / file.name
