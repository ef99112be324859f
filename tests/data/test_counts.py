from pathlib import Path

import pytest

from kneeoa.data.counts import count_table, describe_data
from kneeoa.data.records import Collection, Record
from kneeoa.tasks import load_task


@pytest.mark.parametrize(
    ("ids", "shown"),
    [("aab", 2), ("a  ", "1, and 2 images without an id"), ("   ", "unknown")],
)
def test_images_without_an_id_are_not_taken_for_the_counted_patients(ids, shown):
    records = [Record(Path(f"{n}.png"), n, patient=own.strip()) for n, own in enumerate(ids)]
    _, (row,) = count_table(describe_data(Collection(Path(), load_task("5class"), records)))
    assert row[-2:] == [3, shown]
