"""The command line, before Hydra reads it."""

import difflib
import re
from pathlib import Path

from pydantic import BaseModel

from kneeoa.errors import UserError
from kneeoa.runs.settings import Settings
from kneeoa.storage import CONF

# Free text, where Hydra's grammar would trip over commas, brackets or accents.
_TEXT = re.compile(
    r"data\.(source|images|splits|sheet|exclude|patient_pattern|date_format|\w+_column)"
    r"|data\.(where|test_where|external\.[\w-]+(\.\w+)?)"
    r"|model\.weights|loss\.teachers|hydra\.(run|sweep)\.dir"
)
# Settings that hold a class's arguments or the user's own names, so that any key below is one.
_OPEN = re.compile(
    r"(model\.network|loss\.criterion|optim\.optimizer|data\.external|scheduler|callbacks"
    r"|(logger|trainer)\.\w+)\..+"
)
_PLAIN_LIST = re.compile(r"""\[([^\[\]{}'"]+)\]""")


def _keys(model: type[BaseModel], prefix: str = "") -> list[str]:
    keys = []
    for name, field in model.model_fields.items():
        keys.append(prefix + name)
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys += _keys(field.annotation, f"{prefix}{name}.")
    return keys


def quoted(text: str) -> str:
    """`text` as a Hydra string. Only backslashes before a quote are special there."""
    return "'" + re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + (m[2] and "\\'"), text) + "'"


def is_sweep(arguments: list[str]) -> bool:
    return bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & {*arguments})


def _quote(key: str, value: str, sweep: bool) -> str:
    exists = bool(value) and len(value) < 1000 and Path(value).expanduser().exists()
    if not exists and key != "data.patient_pattern" and (items := _PLAIN_LIST.fullmatch(value)):
        return f"[{','.join(quoted(item.strip()) for item in items[1].split(','))}]"
    if value == "null" or (
        not exists and key != "data.patient_pattern" and value[:1] in "[{" and value
    ):
        return value
    if value[:1] in ("'", '"'):
        return value
    several = sweep and not exists and not key.startswith(("hydra", "data.patient_pattern"))
    if several and re.fullmatch(r"choice\(.*\)", value):
        return value
    return ",".join(map(quoted, value.split(","))) if several else quoted(value)


def _lightning_keys() -> list[str]:
    from kneeoa.runs.trainer_options import trainer_keys  # Lightning is slow to import.

    return [f"trainer.{name}" for name in trainer_keys()]


def _require_known(key: str, known: list[str]) -> None:
    if key.startswith("trainer."):
        known = [*dict.fromkeys([*known, *_lightning_keys()])]
    if key not in known:
        close = [name for name in known if name.endswith(f".{key.rpartition('.')[2]}")]
        close = close or difflib.get_close_matches(key, known, 2)
        hint = f"Did you mean {' or '.join(close)}?" if close else "--help lists them."
        raise UserError(f"There is no setting {key}. {hint}")


def checked(arguments: list[str]) -> list[str]:
    """Refuses mistyped keys, and quotes paths and patterns so that they arrive as typed.

    A key that conf/ cannot list, such as an argument of the user's class, needs no `++`.
    """
    known = [*_keys(Settings), "task.name", "task.classes"]
    known += [path.name for path in CONF.iterdir() if path.is_dir()]
    result = []
    for argument in arguments:
        written, has_value, value = argument.partition("=")
        key = written.lstrip("+")
        if has_value and key not in known and not key.startswith(("-", "~", "hydra")):
            if not _OPEN.fullmatch(key):
                _require_known(key, known)
            written = f"++{key}"
        if key == "data.external" and not value.startswith("{"):
            raise UserError("An external test set needs a name: data.external.NAME=PATH.")
        if value.startswith("{") and _OPEN.fullmatch(f"{key}.any"):
            written = f"++{key}"
        if has_value and _TEXT.fullmatch(key):
            value = _quote(key, value, is_sweep(arguments))
        result.append(written + has_value + value)
    return result
