"""What a report takes from a label table's further columns."""

from kneeoa.data.labels import is_missing, parse_grade
from kneeoa.data.options import Options, Texts
from kneeoa.data.records import Collection, Record
from kneeoa.errors import UserError, listing
from kneeoa.tasks import Task


class ReportOptions(Options):
    pages: bool = True
    subgroups: Texts = []  # noqa: RUF012 (pydantic copies defaults)
    second_reader: str | None = None

    def second_grade(self, record: Record, scale: Task) -> int | None:
        """The second reader's grade, or None where there is none."""
        if not self.second_reader or is_missing(text := record.columns[self.second_reader]):
            return None
        label, scale = parse_grade(text), record.scale or scale
        if label is None or label >= len(scale.classes):
            raise UserError(f"Row {record.row}: the second reader's {text!r} is not a grade.")
        return scale.classes[label][0]

    def check(self, collection: Collection) -> None:
        """Refuses now what would otherwise fail after the training."""
        known = [*collection.records[0].columns]
        for name in filter(None, [*self.subgroups, self.second_reader]):
            if name not in known and (name != "side" or name == self.second_reader):
                raise UserError(
                    f"The report cannot use {name}. The label table's further columns are:"
                    f"{listing(known or ['none'])}"
                )
        for record in collection.records:
            self.second_grade(record, collection.scale)
