"""Knowing when the code of a user's part has changed.

Only what a part uses counts, so comments and other ideas in the same file may change.
"""

import ast
import hashlib
import inspect
import pkgutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from kneeoa.runs.settings import Settings, targets

_LIBRARIES = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]
_LIBRARIES.append(Path(__file__).resolve().parents[1])
_DEFINITIONS = ast.FunctionDef | ast.ClassDef


def _own_file(module: object) -> Path | None:
    file = getattr(module, "__file__", None) if isinstance(module, ModuleType) else None
    path = Path(file or "").resolve()
    return path if path.suffix == ".py" and not any(map(path.is_relative_to, _LIBRARIES)) else None


def _binds(statement: ast.AST, name: str) -> bool:
    if isinstance(statement, _DEFINITIONS):
        return statement.name == name
    if isinstance(statement, ast.Name):
        return statement.id == name and isinstance(statement.ctx, ast.Store)
    return any(_binds(child, name) for child in ast.iter_child_nodes(statement))


def _used(module: Any, name: str, seen: set[tuple[Path, str]]) -> Iterator[str]:
    """The statements that define `name`, and those that they rest on, in any file of the user's."""
    file = _own_file(module)
    if not file or (file, name) in seen or name not in vars(module) or name.startswith("__"):
        return
    seen.add((file, name))
    value = getattr(module, name)
    statements = [own for own in ast.parse(file.read_bytes()).body if _binds(own, name)]
    if not statements and isinstance(value, int | float | str):
        yield f"{name} = {value!r}"
    elif not statements:
        yield from _used(inspect.getmodule(value), getattr(value, "__name__", name), seen)
    for statement in statements:
        yield ast.unparse(statement)
        for node in ast.walk(statement):
            match node:
                case ast.Name(id=other):
                    yield from _used(module, other, seen)
                case ast.Attribute(value=ast.Name(id=owner), attr=other):
                    yield from _used(vars(module).get(owner), other, seen)


def _typed_in(target: Any) -> Iterator[str]:
    """A notebook has no file, and keeps the source of functions only."""
    for member in vars(target).values() if inspect.isclass(target) else [target]:
        with suppress(OSError, TypeError):
            yield inspect.getsource(member)


@cache  # The file may be edited while a sweep goes on with what it has imported.
def _digest(target: Any) -> str:
    module = sys.modules.get(target.__module__)
    if target.__module__ == "__main__" and not _own_file(module):
        code = [*_typed_in(target)]
    else:
        code = [*_used(module, target.__qualname__.partition(".")[0], set())]
    return hashlib.sha256("\n".join(code).encode()).hexdigest()[:12] if code else ""


def own_code(settings: Settings) -> dict[str, str]:
    """A hash for each part that is the user's own, and not an installed library's."""
    names = targets(settings.model_dump(exclude={"logger"}))
    found = {}
    for name in names:
        with suppress(ImportError, AttributeError, TypeError):  # Building the part reports it.
            found[name] = _digest(pkgutil.resolve_name(name))
    return {name: digest for name, digest in found.items() if digest}
