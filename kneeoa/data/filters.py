"""`data.where` and `data.test_where`: conditions on a table's columns."""

import operator
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal

from kneeoa.data.dates import date_readings
from kneeoa.data.labels import (
    cell_of,
    id_key,
    is_missing,
    own_id,
    parse_grade,
    parse_number,
    parse_split,
    plain,
)
from kneeoa.data.options import CONDITION, SourceOptions
from kneeoa.data.records import Collection, Record
from kneeoa.errors import UserError, listing
from kneeoa.imaging.words import parse_side

FILTERED = "filtered out"
# What DICOM tags and file names supply where a table does not.
_FILLED_IN = ("side", "patient", "visit")
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class _Condition:
    """One condition, and the cells that it has met, with its verdict on each."""

    def __init__(self, option: str, text: str, date_format: str | None):
        found = CONDITION.fullmatch(text)
        assert found, "SourceOptions has checked the form"
        self.name, self.column, self.sign = f"data.{option}={text}", found["column"], found["sign"]
        several = self.sign not in _ORDERS
        self.values = re.split(r"\s*\|\s*", found["values"]) if several else [found["values"]]
        self.role, self.seen = plain(self.column), dict[str, bool]()
        self.date_format = date_format
        self.by_date = all(re.fullmatch(r"\d{4}-\d\d-\d\d", value) for value in self.values)
        if not several and self._number(self.values[0]) is None:
            raise UserError(f"{self.name} must compare with one number, or a date like 2024-01-31.")

    def _number(self, text: str) -> Decimal | None:
        """What a text counts as in a comparison."""
        if self.by_date:
            dates = date_readings(text, self.date_format)
            if len(dates) != 1:
                raise UserError(
                    f"{self.name} cannot be tried on {text!r}, which is "
                    f"{'an ambiguous' if dates else 'no'} date. Write dates as 2024-01-31, or give "
                    "their form, such as data.date_format=%d/%m/%Y."
                )
            return Decimal(dates.pop())
        grade = parse_grade(text) if self.role == "grade" else None
        return parse_number(text) if grade is None else Decimal(grade)

    def readings(self, text: str) -> set[object]:
        """Two texts are equal if they share a reading."""
        if is_missing(text):
            return {""}
        text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
        found: set[object] = {text, self._number(text)}
        if coded := re.fullmatch(r"\d+: (.+)", text):
            found.add(coded[1])
        if parse := {"side": parse_side, "split": parse_split}.get(self.role):
            found.add(parse(text))
        return found - {None}

    def verdict(self, text: str) -> bool:
        if self.sign not in _ORDERS:
            equal = any(self.readings(text) & self.readings(value) for value in self.values)
            return equal != (self.sign == "!=")
        if is_missing(text):
            return False
        number, limit = self._number(text), self._number(self.values[0])
        if number is None or limit is None:
            raise UserError(f"{self.name} cannot be tried on {text!r}, which is no number.")
        return bool(_ORDERS[self.sign](number, limit))

    def holds(self, text: str) -> bool:
        if text not in self.seen:
            self.seen[text] = self.verdict(text)
        return self.seen[text]


class Filter:
    """The conditions of one option for one source. All must hold."""

    def __init__(self, option: str, options: SourceOptions, source: int):
        texts = getattr(options, option)
        self.conditions = [_Condition(option, text, options.date_format) for text in texts]
        self.source, self.columns = str(source), dict[str, None]()

    def name_roles(self, roles: Mapping[str, str]) -> None:
        """Lets `Laterality=left` match `L`, given each role's column."""
        for condition in self.conditions:
            by_column = cell_of({name: role for role, name in roles.items()}, condition.column)
            condition.role = by_column or condition.role

    def _cells(self, cells: Mapping[str, str]) -> list[tuple[_Condition, str | None]]:
        cells = {"source": self.source, **cells}
        self.columns |= dict.fromkeys(cells)
        return [(condition, cell_of(cells, condition.column)) for condition in self.conditions]

    def may_hold(self, cells: Mapping[str, str]) -> bool:
        """For a table's row, whose gaps tags and names may yet fill."""
        found = self._cells(cells) if self.conditions else []
        verdicts = [
            condition.holds(text)
            for condition, text in found
            if text is not None and not (condition.role in _FILLED_IN and is_missing(text))
        ]
        return all(verdicts)

    def holds(self, record: Record) -> bool:
        """A column that this source lacks counts as empty."""
        if not self.conditions:
            return True
        known = {"side": record.side, "split": record.split, "visit": record.visit}
        known |= {"patient": own_id(record.patient), "grade": str(record.grade)}
        verdicts = []
        for condition, text in self._cells(known | record.cells):
            if text is not None and condition.role in _FILLED_IN and is_missing(text):
                text = known[condition.role]
            verdicts.append(condition.verdict("") if text is None else condition.holds(text))
        return all(verdicts)


def require_sound(filters: Sequence[Filter]) -> None:
    """Refuses a column or a value that no source has, as a mistyped one would go unnoticed."""
    every = [condition for own in filters for condition in own.conditions]
    for name, condition in {condition.name: condition for condition in every}.items():
        seen = [(own, text) for own in every if own.name == name for text in own.seen]
        if not seen and (condition.role in _FILLED_IN or not any(f.columns for f in filters)):
            continue  # No record was left to look at.
        if not seen:
            columns = dict.fromkeys(name for own in filters for name in own.columns if name)
            raise UserError(f"{name} names no column. Use one of:{listing([*columns], 100)}")
        for value in () if condition.sign in _ORDERS else condition.values:
            met = any(own.readings(value) & own.readings(text) for own, text in seen)
            if not met and not is_missing(value):
                texts = sorted({text or "NA" for _, text in seen})
                raise UserError(f"{name}: no graded row has {value!r}. They have:{listing(texts)}")


def apply_where(collection: Collection, where: Filter) -> None:
    """Leaves out the records that fail, and gives the others a `source` column."""
    kept = []
    for record in collection.records:
        record.columns.setdefault("source", where.source)
        if where.holds(record):
            kept.append(record)
        else:
            collection.left_out[FILTERED].append(str(record))
            collection.filtered_labels.add(record.grade)
    collection.records = kept


def require_columns(filters: Sequence[Filter]) -> None:
    """Refuses a condition that would drop a whole source only for its lack of the column."""
    for own in filters:
        for condition in own.conditions:
            lacking = own.columns and not condition.seen and condition.role not in _FILLED_IN
            if lacking and not condition.verdict(""):
                raise UserError(
                    f"Source {own.source} has no column {condition.column} for {condition.name}. "
                    "Give its entry a `where` of its own, or `where: []`."
                )


def choose_test(into: Collection, sources: Iterable[tuple[Collection, SourceOptions]]) -> None:
    """Makes what meets `test_where` the test split, and keeps its patients out of the others."""
    filters = []
    for number, (part, options) in enumerate(sources, 1):
        if options.test_where:
            filters.append(test := Filter("test_where", options, number))
            test.name_roles(part.roles)
            for record in part.records:
                record.in_test = test.holds(record)
    if not filters:
        return
    require_sound(filters)
    if not any(record.in_test for record in into.records):
        raise UserError("No graded image meets all of data.test_where.")
    tested = {id_key(record.patient) for record in into.records if record.in_test} - {""}
    kept = []
    for record in into.records:
        if record.in_test:
            record.split = "test"
            kept.append(record)
        elif record.in_test is False and record.split == "test":
            # Training on it would spoil that test split for every later comparison.
            into.left_out["in the given test split, but not the chosen one"].append(str(record))
        elif id_key(record.patient) in tested:
            into.left_out["patient is in the chosen test split"].append(str(record))
        else:
            kept.append(record)
    into.records = kept
