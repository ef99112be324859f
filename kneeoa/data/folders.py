"""Reading `<split>/<grade>/` and `<grade>/` folders."""

from collections.abc import Callable
from pathlib import Path

from kneeoa.data.labels import parse_grade, parse_split
from kneeoa.data.records import AUTO_TEST, Collection, Record
from kneeoa.errors import UserError, listing
from kneeoa.imaging.files import is_image, walk

_LAYOUT = "<split>/<grade>/image or <grade>/image, with grades such as 0, KL2, grade_3 or Doubtful"


def _wrappers(places: set[tuple[str, ...]]) -> int:
    """How many folders merely wrap the splits or grades, as unpacked archives do."""
    depth = 0
    while len(names := {place[depth] for place in places if len(place) > depth}) == 1:
        name = names.pop()
        if parse_split(name) or parse_grade(name) is not None:
            break
        depth += 1
    return depth


def read_folders(into: Collection, excluded: Callable[[Path], bool]) -> None:
    """Adds a record for each image in a grade's folder."""
    root = into.source
    images: dict[tuple[str, ...], list[Path]] = {}
    for path in walk(root):
        if excluded(path):
            into.left_out["excluded"].append(str(path))
        elif is_image(path):
            images.setdefault(path.parts[len(root.parts) : -1], []).append(path)
        else:
            into.left_out["not a supported image"].append(str(path))
    if not images:
        raise UserError(f"{root} holds no images. Name a label table, or a folder of {_LAYOUT}.")

    depth, unknown = _wrappers(set(images)), set()
    has_splits = any(parse_split(place[depth]) for place in images if len(place) > depth)
    for place, paths in images.items():
        names = place[depth : depth + 1 + has_splits]
        split = parse_split(names[0]) if has_splits and names else ""
        if split == AUTO_TEST:
            into.left_out[AUTO_TEST] += map(str, paths)
        elif split is None:
            unknown.add(root.joinpath(*place[: depth + 1]))
        elif not names:
            into.left_out["not in a grade's folder"] += map(str, paths)
        elif (grade := parse_grade(names[-1])) is None:
            unknown.add(root.joinpath(*place[:depth], *names))
        else:
            into.records += [Record(path, grade, split) for path in paths]
    if unknown or not into.records:
        raise UserError(
            f"These folders hold images but do not fit the layout {_LAYOUT}:"
            f"{listing(sorted(unknown) or [root])}\n"
            "Rename them, leave them out with data.exclude=NAME, or name a label table instead."
        )
