"""How to read and split a source. Each is `data.NAME=` in training and `--NAME` elsewhere."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from kneeoa.imaging.tags import TagKind

CONDITION = re.compile(
    r"\s*(?P<column>[^=<>]*?[^=<>!\s])\s*(?P<sign>[!<>=]=|[=<>])\s*(?P<values>\S.*?)\s*"
)


def _one_or_many(value: object) -> object:
    if isinstance(value, str) or not isinstance(value, Sequence | set | None):
        return [value]
    return [*(value or [])]


# For a list that may be given as its one item.
OneOrMany = BeforeValidator(_one_or_many)
Texts = Annotated[list[str], OneOrMany]


class Options(BaseModel):
    """Settings that refuse unknown keys."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


def _text(description: str) -> str | None:
    return Field(None, description=description)


class SourceOptions(Options):
    images: str | None = _text("the folder of a table's images, if not the table's own")
    sheet: str | None = _text("the sheet of an xlsx file")
    path_column: str | None = _text("the column of image paths, or none")
    grade_column: str | None = _text("the column of grades")
    patient_column: str | None = _text("the column of patient ids, or none")
    side_column: str | None = _text("the column of sides, or none")
    visit_column: str | None = _text("the column of visits, or none")
    split_column: str | None = _text("the column of splits, or none")
    view_column: str | None = _text("the column of views, or none")
    accession_column: str | None = _text("the column of accession numbers, or none")
    date_column: str | None = _text("the column of study dates, or none")
    date_format: str | None = _text("how dates are written, such as %d/%m/%Y")
    right_side: str | None = _text("the number that means the right knee")
    right_knee_on: Literal["left", "right"] | None = Field(
        default=None, description="where the right knee is in untagged films of both: left or right"
    )
    labels: str | None = _text("kl, or the task whose class numbers the labels are")
    patient_pattern: str | None = _text("a regular expression that captures the patient id")
    exclude: Texts = Field(default=[], description="files, folders, globs, or a .txt list of them")
    where: Texts = Field(
        default=[], description="keep the rows that meet a condition: site=North|South, age>=60"
    )
    test_where: Texts = Field(
        default=[], description="make the rows that meet a condition the test split"
    )
    ignore_tags: Annotated[list[TagKind], OneOrMany] = Field(
        default=[], description="DICOM tags not to believe: view, side or patient"
    )
    other_patients: bool = Field(
        default=False, description="the model learned from another register of patients"
    )

    @field_validator("where", "test_where")
    @classmethod
    def _are_conditions(cls, conditions: list[str]) -> list[str]:
        for text in conditions:
            if not CONDITION.fullmatch(text):
                raise ValueError(
                    f"{text!r} is not a condition such as site=North, site!=North|South or age>=60"
                )
        return conditions

    @field_validator("patient_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"is not a regular expression ({error})") from error
        return pattern


class SplitOptions(Options):
    splits: str = Field(default="given", description="given, new, or a run whose split to keep")
    split_seed: Annotated[int, Field(ge=0, description="the seed of a generated split")] = 0
    val_share: Annotated[float, Field(gt=0, lt=1, description="share for validation")] = 0.15
    test_share: Annotated[float, Field(ge=0, lt=1, description="share for the test")] = 0.2
    likeness: Annotated[float, Field(ge=0.9, le=1, description="the near-duplicate limit")] = 0.96
    folds: Annotated[int | None, Field(ge=2, description="cross-validation folds")] = None
    fold: Annotated[int, Field(ge=0, description="the fold to hold out, from 0")] = 0

    @model_validator(mode="after")
    def _consistent(self) -> SplitOptions:
        if self.val_share + self.test_share >= 1:
            raise ValueError("data.val_share and data.test_share must sum to less than 1")
        if self.folds and self.splits not in ("given", "new"):
            raise ValueError("data.splits=RUN keeps one split, so it cannot go with data.folds")
        if self.fold >= (self.folds or 1):
            raise ValueError(f"data.fold={self.fold} counts from 0 and needs more data.folds")
        return self
