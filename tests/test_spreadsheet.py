import csv

from kneeoa.spreadsheet import growing_csv, read_csv, write_csv


def test_formulas_become_text_and_read_back(tmp_path):
    cells = ["=1+1", "+a", "-b", "@c", "\t=d", " =e", "'=f", "'plain", 'a,"b"\nc', "007"]
    write_csv(tmp_path / "a.csv", [{"name": cell, "number": -1.5} for cell in cells])
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        raw = list(csv.DictReader(file))
    assert [row["name"] for row in raw[:7]] == [f"'{cell}" for cell in cells[:7]]
    assert raw[0]["number"] == "-1.5"
    assert [row["name"] for row in read_csv(tmp_path / "a.csv")] == cells


def test_excel_is_told_once_that_the_text_is_utf_8(tmp_path):
    rows = [{"name": "Müller"}, {"name": "膝"}]
    write_csv(tmp_path / "a.csv", rows)
    with growing_csv(tmp_path / "b.csv") as write:
        for row in rows:
            write(row)
    for name in ("a.csv", "b.csv"):
        assert (tmp_path / name).read_bytes() == "name\r\nMüller\r\n膝\r\n".encode("utf-8-sig")
        assert read_csv(tmp_path / name) == rows
