"""Flags that several commands share."""

import argparse
import re
from pathlib import Path
from typing import Any, get_args

from kneeoa.data.options import Options, SourceOptions, SplitOptions
from kneeoa.imaging.tags import TagKind

_DEVICES = ("auto", "cpu", "cuda", "mps")


def add_options(command: argparse.ArgumentParser, kind: type[Options], title: str) -> None:
    group = command.add_argument_group(title)
    for name, field in kind.model_fields.items():
        text = (field.description or "").replace("%", "%%")
        how: dict[str, Any] = {"metavar": "X"}
        if isinstance(field.default, list):
            how["action"] = "append"
        elif field.default is False:
            how |= {"nargs": "?", "const": True}
        group.add_argument(f"--{name.replace('_', '-')}", help=text, **how)


def given_options(args: argparse.Namespace, kind: type[Options]) -> dict[str, Any]:
    return {name: value for name in kind.model_fields if (value := getattr(args, name)) is not None}


def as_flags(message: str) -> str:
    """Messages name options as training takes them; the other commands take flags."""
    names = "|".join([*SourceOptions.model_fields, *SplitOptions.model_fields, "framing"])
    return re.sub(rf"(?<!\S)data\.({names})\b", lambda m: f"--{m[1].replace('_', '-')}", message)


def add_ignored_tags(command: argparse.ArgumentParser) -> None:
    kinds, text = get_args(TagKind), "DICOM tags not to believe; repeat it for several"
    command.add_argument("--ignore-tags", action="append", default=[], choices=kinds, help=text)


def add_model(command: argparse.ArgumentParser) -> None:
    """For a command that takes one model."""
    text = "a model folder (default: the shipped model)"
    command.add_argument("--model", type=Path, default=Path("kneeoa"), help=text)
    command.add_argument("--device", default="auto", choices=_DEVICES)


def add_grading(command: argparse.ArgumentParser) -> None:
    add, switch = command.add_argument_group("grading").add_argument, argparse.BooleanOptionalAction
    text = "a run's model/ folder; repeat it for an ensemble (default: the shipped model)"
    add("--model", action="append", default=[], type=Path, help=text)
    add("--task", help="the model's task, or a coarser one")
    add("--device", default="auto", choices=_DEVICES)
    text = "bf16 and int8 are faster, and move probabilities slightly (default: as the model)"
    add("--precision", default="auto", choices=["auto", "fp32", "bf16", "int8"], help=text)
    add("--locate", action=switch, help="find and frame the knees first (default: as the model)")
    add("--mirror", action=switch, help="grade the mirror image too (default: as the model)")


def given_grading(args: argparse.Namespace) -> dict[str, Any]:
    """All of `add_grading` but the models."""
    names = ("task", "device", "precision", "locate", "mirror")
    return {name: getattr(args, name) for name in names}


def add_out(command: argparse.ArgumentParser, default: str | None = None) -> None:
    if default:
        command.add_argument("--out", type=Path, default=Path(default), help=f"default: {default}")
    else:
        command.add_argument("--out", type=Path, required=True, help="a folder for the results")
