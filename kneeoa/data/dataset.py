"""Splitting a collection, and finding what makes it unfit to train on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path

from kneeoa.data.duplicates import connected, equal_groups
from kneeoa.data.labels import id_key
from kneeoa.data.matching import NEEDS_ORIENTATION, require_one_knee_a_file
from kneeoa.data.options import SplitOptions
from kneeoa.data.pixel_cache import Pixels
from kneeoa.data.records import AUTO_TEST, Collection, Record
from kneeoa.data.splits import assign_splits, keep_earlier_splits
from kneeoa.errors import UserError, listing
from kneeoa.imaging.preprocessing import Preprocessing
from kneeoa.imaging.tags import SIDES

_RESPLIT = "Split afresh by patient with data.splits=new, or drop copies with data.exclude=NAME."
_NOT_ALIKE = " If they are different radiographs, raise data.likeness (1 is off)."
# kneeKL224 holds both knees of one film twice, under one patient id in train and another in val.
# Its split is the benchmark's and its test is untouched, so it stands. These are fingerprints.
_PUBLISHED_COPIES = (
    {("3617a413b35e6edba3ae16d6", "train"), ("5f1a4bac55bf3ac44470336b", "val")},
    {("f26a2eeb323af8b5d638c9d1", "train"), ("8fe53a38c490766ca0a7baa2", "val")},
)


@dataclass(frozen=True)
class Finding:
    """Items of one kind. With a `fix`, they make the data unfit to train on."""

    title: str
    items: list[str]
    fix: str = ""

    def text(self, most: int | None = 20) -> str:
        return f"{self.title}: {len(self.items)}{listing(self.items, most)}\n{self.fix}".strip()


def _patients(records: Sequence[Record]) -> list[list[int]]:
    return equal_groups([id_key(record.patient) for record in records])


def broken_files(records: Sequence[Record], problems: Sequence[str]) -> Finding:
    items = [f"{r}: {why}" for r, why in zip(records, problems, strict=True) if why]
    fix = "Replace them, or leave them out with data.exclude=NAME."
    if any(r.row and not r.path.exists() for r, why in zip(records, problems, strict=True) if why):
        fix += " A table's paths start from its own folder, or from data.images=FOLDER."
    return Finding("Broken files", items, fix)


class DataSet:
    """A collection with its pixels read and its splits complete.

    `records` are those that were read, in the order of `pixels`. With `read_test` off, a test
    split that the source gives is not among them, and only its patient ids are checked.

    `settled` gives the split of each of the collection's records, as a run has stored it. Those
    stand, and near-duplicates are not sought.
    """

    def __init__(
        self,
        collection: Collection,
        preprocessing: Preprocessing,
        options: SplitOptions,
        read_test: bool = True,
        settled: Sequence[str] | None = None,
    ):
        self.collection = collection
        if preprocessing.locate == "never":
            require_one_knee_a_file(collection.records)
        skip_test = not read_test and options.splits == "given"
        self.records = [r for r in collection.records if not (skip_test and r.split == "test")]
        self.pixels = Pixels(collection.source, self.records, preprocessing)
        marks = self.pixels.fingerprints
        self.identical = equal_groups(marks)
        pairs = self.pixels.near_pairs(options.likeness) if settled is None else []
        self.near = [group for group in connected(len(marks), pairs) if group[1:]]

        if options.splits == "new":
            for record in self.records:
                record.split = ""
        earlier = options.splits not in ("given", "new")
        given = set() if earlier else {record.split for record in collection.records} - {""}
        if earlier and settled is None:
            keep_earlier_splits(Path(options.splits).expanduser(), self.records, marks)
        self.test_is_given = "test" in given or any(r.in_test for r in collection.records)
        self.generated = any(not record.split for record in self.records)
        if settled is not None:
            for record, split in zip(collection.records, settled, strict=True):
                record.split = split
            return
        links = [*_patients(self.records), *self.identical, *self.near]
        groups = [[self.records[i] for i in group] for group in connected(len(marks), links)]
        assign_splits(groups, given, options)

    def indices(self, *splits: str) -> list[int]:
        return [index for index, record in enumerate(self.records) if record.split in splits]

    def is_gradable(self, index: int) -> bool:
        return self.pixels.knees[index] > 0

    def gradable(self, *splits: str) -> list[int]:
        return [index for index in self.indices(*splits) if self.is_gradable(index)]

    def unmatched(self, sided: bool) -> list[Record]:
        """Labels that cannot be matched to one of a film's two knees, with or without a side."""
        found = zip(self.records, self.pixels.knees, strict=True)
        return [r for r, n in found if n == 2 and not r.place and (r.side in SIDES) == sided]

    def _is_published(self, group: list[int]) -> bool:
        marks = self.pixels.fingerprints
        return {(marks[index], self.records[index].split) for index in group} in _PUBLISHED_COPIES

    def crossing_patients(self) -> list[list[Record]]:
        """The records of each patient who is in more than one split."""
        everyone = self.collection.records
        patients = ([everyone[i] for i in group] for group in _patients(everyone))
        return [own for own in patients if len({record.split for record in own}) > 1]

    def findings(self) -> list[Finding]:
        everyone = self.collection.records
        identical, near, unknown = (
            [[self.records[i] for i in group] for group in groups]
            for groups in (self.identical, self.near, filterfalse(self._is_published, self.near))
        )
        # A film that is listed for both sides is no copy of itself, unless that crosses a split.
        identical = [g for g in identical if len({(r.path, r.split) for r in g}) > 1]

        def lines(groups: list[list[Record]], differing: str = "") -> list[str]:
            return [
                "; ".join(f"{record} [{record.split}, KL{record.grade}]" for record in group)
                for group in groups
                if not differing or len({getattr(record, differing) for record in group}) > 1
            ]

        second_crops = [
            str(record)
            for record in everyone
            if record.path.parent.parent.name == AUTO_TEST and record.split != "test"
        ]
        not_found = (record for i, record in enumerate(self.records) if not self.is_gradable(i))
        negatives = zip(self.records, self.pixels.negatives, strict=True)
        return [
            broken_files(self.records, self.pixels.problems),
            Finding("Patients in more than one split", lines(self.crossing_patients()), _RESPLIT),
            Finding("Identical images across splits", lines(identical, "split"), _RESPLIT),
            Finding(
                "Near-duplicates across splits", lines(unknown, "split"), _RESPLIT + _NOT_ALIKE
            ),
            Finding(
                f"Second crops of test knees ({AUTO_TEST})",
                second_crops,
                "Name the folder that holds train, val and test instead.",
            ),
            Finding(
                "Films of two knees under one label",
                [*map(str, self.unmatched(sided=False))],
                "List each once for each side, or leave them out: `kneeoa audit` writes their "
                "names to two-knees.txt, for data.exclude=audit/two-knees.txt.",
            ),
            Finding(
                "Films of two knees with no orientation",
                [*map(str, self.unmatched(sided=True))],
                NEEDS_ORIENTATION,
            ),
            Finding("Images in which the labelled knee was not found", [*map(str, not_found)]),
            Finding("Groups of identical images", lines(identical)),
            Finding("Groups of near-duplicates", lines(near)),
            Finding("Duplicates with conflicting grades", lines(identical + near, "grade")),
            Finding("Likely negatives", [str(record) for record, found in negatives if found]),
        ]

    def require_fit(self) -> None:
        """Raises one error that names every fault."""
        broken, *others = self.findings()
        faults = [broken.text(None)] if broken.items else []
        faults += [finding.text() for finding in others if finding.items and finding.fix]
        if faults:
            raise UserError("\n".join(["The data is unfit to train on.", *faults]))
        self.require_usable_splits()

    def require_usable_splits(self) -> None:
        for split in ("train", "val"):
            grades = [self.records[index].grade for index in self.gradable(split)]
            if len(set(grades)) < 2:
                raise UserError(
                    f"The {split} split has {len(grades)} images and fewer than two grades. Add "
                    "images of more patients, or split afresh with data.splits=new."
                )
