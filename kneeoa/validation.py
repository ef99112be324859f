"""Options from a command line or a notebook, checked with an error that the user can mend."""

import difflib
import os
from collections.abc import Iterable, Mapping

from pydantic import BaseModel, ValidationError

from kneeoa.errors import UserError


def _plain(value: object) -> object:
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def validated[Kind: BaseModel](
    kind: type[Kind], given: Mapping[str, object], group: str, others: Iterable[str] = ()
) -> Kind:
    """Messages name an option as training takes it, within its `group` of settings.

    `others` are the further names that the caller takes.
    """
    if unknown := [name for name in given if name not in kind.model_fields]:
        close = difflib.get_close_matches(unknown[0], [*kind.model_fields, *others], 1)
        hint = f"Did you mean {close[0]}?" if close else f"Use {', '.join(kind.model_fields)}."
        raise UserError(f"There is no option {unknown[0]}. {hint}")
    try:
        return kind(**{name: _plain(value) for name, value in given.items()})
    except ValidationError as error:
        fault = error.errors()[0]
        key = f"{group}.{fault['loc'][0]}: " if fault["loc"] else ""
        raise UserError(key + fault["msg"].removeprefix("Value error, ")) from None
