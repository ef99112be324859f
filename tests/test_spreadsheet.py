import csv

from kneeoa.spreadsheet import read_csv, write_csv


def test_formulas_become_text_and_read_back(tmp_path):
    cells = ["=1+1", "+a", "-b", "@c", "\t=d", " =e", "'=f", "'plain", 'a,"b"\nc', "007"]
    write_csv(tmp_path / "a.csv", [{"name": cell, "number": -1.5} for cell in cells])
    with (tmp_path / "a.csv").open(newline="") as file:
        raw = list(csv.DictReader(file))
    assert [row["name"] for row in raw[:7]] == [f"'{cell}" for cell in cells[:7]]
    assert raw[0]["number"] == "-1.5"
    assert [row["name"] for row in read_csv(tmp_path / "a.csv")] == cells
