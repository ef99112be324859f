"""What may be said in public of a run. Whatever could name a person gets a neutral label."""

import itertools
import re
import string
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

from kneeoa.data.options import SourceOptions
from kneeoa.runs.settings import Settings
from kneeoa.runs.stored import Run
from kneeoa.storage import CONF

# These select data, so that even a number may be a patient's, and so may a key below them.
_SELECTORS = {
    f"data.{name}" for name in (*SourceOptions.model_fields, "source", "splits", "external")
}
# Choices of settings that also take free text.
_WORDS = {"auto", "given", "kl", "kneeoa", "new", "none"}
_CLASS = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)+")
_DATED = r"\d{4}(-\d\d){2}_\d\d(-\d\d){2}(_\d{6})?_"


def _enumerated(schema: object) -> Iterator[object]:
    if isinstance(schema, dict):
        yield from schema.get("enum", [schema.get("const")])
        schema = [*schema.values()]
    if isinstance(schema, list):
        for part in schema:
            yield from _enumerated(part)


@cache
def _choices() -> set[str]:
    listed = {word for word in _enumerated(Settings.model_json_schema()) if isinstance(word, str)}
    return listed | _WORDS | {path.stem for path in (CONF / "task").glob("*.yaml")}


def _is_timm_name(key: str, text: str) -> bool:
    """Only where one is expected: Adam and Lars are optimisers too."""
    if not key.startswith("model.") and key != "optim.name":
        return False
    import timm.optim

    if key == "optim.name":
        return text.lower() in timm.optim.list_optimizers()
    return text in timm.list_models() or text in timm.list_pretrained()


def _is_public(key: str, value: object) -> bool:
    match value:
        case None | bool():
            return True
        case int() | float():
            return key not in _SELECTORS
        case list() | tuple():
            return all(_is_public(key, item) for item in value)
        case dict() if key not in _SELECTORS:
            return all(
                str(name).isidentifier() and _is_public(f"{key}.{name}", item)
                for name, item in value.items()
            )
        case str() if key.endswith("._target_"):
            return bool(_CLASS.fullmatch(value))
        case str() if key == "model.backbone" and _CLASS.fullmatch(value):  # a user's network
            return True
        case str():
            return key == "task.name" or value in _choices() or _is_timm_name(key, value)
    return False


def gathered(settings: dict[str, Any]) -> dict[str, Any]:
    """Dotted settings, with keys that are free text moved into the value of the one above."""
    result: dict[str, Any] = {}
    for key, value in settings.items():
        head, *rest = key.split(".")
        while rest and head not in _SELECTORS and rest[0].isidentifier():
            head += f".{rest.pop(0)}"
        if rest:
            result.setdefault(head, {})[".".join(rest)] = value
        else:
            result[head] = value
    return result


def public_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Those of the dotted settings that may stand in a paper or go to a logger."""
    return {key: value for key, value in gathered(settings).items() if _is_public(key, value)}


def _letters(index: int) -> str:
    words = (
        w for n in itertools.count(1) for w in itertools.product(string.ascii_uppercase, repeat=n)
    )
    return "".join(next(itertools.islice(words, index, None)))


class Labels:
    """Hands out the labels of one comparison, and remembers what each stands for."""

    def __init__(self) -> None:
        self._meanings: defaultdict[str, dict[str, str]] = defaultdict(dict)

    def _neutral(self, kind: str, text: str) -> str:
        own = self._meanings[kind]
        return own.setdefault(text, _letters(len(own)))

    def setting(self, key: str, value: object) -> str:
        if _is_public(key, value):
            return str(value)
        kind = key.rpartition(".")[2]
        return f"{kind} {self._neutral(kind, str(value))}"

    def run(self, run: Run) -> str:
        """A job's number and a name that kneeoa made from the time stay as they are."""
        task = re.escape(str(run.settings.get("task.name")))
        own = re.fullmatch(rf"\d{{1,3}}|{_DATED}{task}", run.path.name)
        return run.path.name if own else self._neutral("run", str(run.path))

    def failure(self, run: Run) -> str:
        if run.failure == "unfinished":
            return run.failure
        return f"reason {self._neutral('reason', ' '.join(run.failure.split())[:200])}"

    def key(self) -> dict[str, str]:
        """By label. This is private."""
        return {
            f"{kind} {letters}": text
            for kind, own in self._meanings.items()
            for text, letters in own.items()
        }
