"""What `data.source` may be: a path, a mapping with that source's own options, or a list."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kneeoa.data.exclusions import is_list
from kneeoa.data.options import SourceOptions
from kneeoa.errors import UserError

Entry = str | os.PathLike[str] | Mapping[str, Any]
Source = Entry | Sequence[Entry]


def _is_several(source: Source) -> bool:
    return isinstance(source, Sequence) and not isinstance(source, str)


def _absolute(path: object) -> str:
    return str(Path(str(path)).expanduser().resolve())


def _split(entry: Any) -> tuple[Any, dict[str, Any]]:
    """An entry's path, and the options that it sets."""
    own = dict(entry) if isinstance(entry, Mapping) else {"source": entry}
    path = own.pop("source", None)
    if path is None or isinstance(path, Mapping) or _is_several(path):
        raise UserError(
            f"{entry} is not a source. Give a path, or a mapping such as "
            "{source: labels.csv, grade_column: KL}."
        )
    if "other_patients" in own:
        raise UserError("data.other_patients holds for all sources, so no entry can set it.")
    return path, {k: str(v) if isinstance(v, os.PathLike) else v for k, v in own.items()}


def _overridden(options: SourceOptions, path: object, own: dict[str, Any]) -> SourceOptions:
    shared = options.model_dump(include={*SourceOptions.model_fields})
    try:
        return SourceOptions.model_validate(shared | own)
    except ValidationError as error:
        fault = error.errors()[0]
        why = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            why = f"not one of a source's options: {', '.join(SourceOptions.model_fields)}"
        raise UserError(f"In the source {path}, {fault['loc'][0]}: {why}") from None


def entries(source: Any, options: SourceOptions) -> list[tuple[Path, SourceOptions]]:
    """Each source's absolute path, and the options to read it with."""
    listed = []
    for given, own in map(_split, source if _is_several(source) else [source]):
        path = Path(_absolute(given))
        if not str(given).strip() or not path.exists():
            raise UserError(f"The data '{given}' does not exist. Name a folder or a label table.")
        listed.append((path, _overridden(options, given, own)))
    if not listed:
        raise UserError("The list of sources is empty. Name a folder or a label table.")
    return listed


def _anchored[Kind: SourceOptions](options: Kind) -> Kind:
    on_disk = {x for x in options.exclude if is_list(x) or ("/" in x and Path(x).exists())}
    update: dict[str, Any] = {
        "images": options.images and _absolute(options.images),
        "exclude": [_absolute(x) if x in on_disk else x for x in options.exclude],
    }
    if options.labels and options.labels.endswith((".yaml", ".yml")):
        update["labels"] = _absolute(options.labels)
    return options.model_copy(update=update)


def anchored[Kind: SourceOptions](source: Any, options: Kind) -> tuple[Any, Kind]:
    """Copies that mean the same from any working folder. The source is in JSON's types."""

    def anchor(entry: Entry) -> str | dict[str, Any]:
        path, own = _split(entry)
        own = _anchored(_overridden(options, path, own)).model_dump(include={*own})
        return {"source": _absolute(path), **own} if own else _absolute(path)

    return [*map(anchor, source)] if _is_several(source) else anchor(source), _anchored(options)
