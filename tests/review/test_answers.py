import os

import pytest

from kneeoa.errors import UserError
from kneeoa.inference.finder import Grade
from kneeoa.review.answers import Answer, Answers, can_be_listed
from kneeoa.spreadsheet import read_csv


def test_a_table_that_a_spreadsheet_has_saved_goes_on(tmp_path):
    text = "path;place;side;KL;saw_model;reader;note\r\n./é.png;;;2,0;no;AB;très, net\r\n;;;;;;\r\n"
    (path := tmp_path / "labels.csv").write_bytes(text.encode("utf-16"))
    answers = Answers(path, "ab")
    assert answers.given() == {(tmp_path / "é.png", ""): Answer("2", False)}
    answers.give(Grade(tmp_path / "b.png", "ok"), "3", "", shown=True)
    found = [(row["path"], row["KL"], row["saw_model"], row["note"]) for row in read_csv(path)]
    assert found == [("./é.png", "2,0", "no", "très, net"), ("b.png", "3", "yes", "")]
    with pytest.raises(UserError, match="begun by AB"):
        Answers(path)


def test_two_readers_who_begin_at_once_keep_apart(tmp_path):
    knee, path = Grade(tmp_path / "a.png", "ok"), tmp_path / "labels.csv"
    first, second = Answers(path, "A"), Answers(path, "B")
    first.give(knee, "1", "", False), second.give(knee, "2", "", False)
    first.give(knee, "", "1", False), second.give(knee, "3", "2", False)
    first.give(knee, "4", "", False)
    assert [(row["KL"], row["KL_by_B"]) for row in read_csv(path)] == [("4", "3")]


def test_an_answer_that_cannot_be_written_is_not_taken_for_given(tmp_path, monkeypatch):
    answers = Answers(tmp_path / "labels.csv")

    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        answers.give(Grade(tmp_path / "a.png", "ok"), "1", "", False)
    assert answers.given() == {}


@pytest.mark.parametrize(
    ("name", "listable"),
    [("-a, b.png", True), ("e\u0301.png", True), ("a\\b.png", False), ("\udce9.png", False)],
)
def test_names_that_a_table_can_hold(name, listable, tmp_path):
    (tmp_path / name).touch()
    assert can_be_listed(tmp_path / name) == listable


def test_a_stale_copy_that_is_saved_over_the_table_loses_no_row(tmp_path):
    answers = Answers(path := tmp_path / "labels.csv")
    answers.give(Grade(tmp_path / "a.png", "ok"), "1", "", False)
    stale = path.read_bytes()
    answers.give(Grade(tmp_path / "-b.png", "ok"), "2", "", False)
    path.write_bytes(stale)
    assert len(answers.given()) == 2
    assert [(row["path"], row["KL"]) for row in read_csv(path)] == [
        ("a.png", "1"),
        ("./-b.png", "2"),
    ]


def test_a_header_in_another_case_goes_on(tmp_path):
    text = "Path,Place,Side,kl,Saw model,READER,KL_BY_B,SAW_MODEL_B\na.png,,,2,yes,A,3,yes\n"
    (path := tmp_path / "labels.csv").write_text(text)
    found = [[*Answers(path, reader).given().values()] for reader in "AB"]
    assert found == [[Answer("2", True)], [Answer("3", True)]]


@pytest.mark.parametrize(("cells", "column"), [("2-3,1", "KL"), ("NA,5", "KL_by_B")])
def test_a_mistyped_grade_is_named_and_left(cells, column, tmp_path):
    text = f"path,place,side,saw_model,reader,KL,KL_by_B\na.png,,,no,,{cells}\n"
    (path := tmp_path / "labels.csv").write_text(text)
    with pytest.raises(UserError, match=f"Row 2 .* under {column}\\. "):
        Answers(path)
    assert path.read_text() == text


def test_a_slip_in_a_name_starts_no_new_reader(tmp_path):
    knee, path = Grade(tmp_path / "a.png", "ok"), tmp_path / "labels.csv"
    for reader in ("Zoé", "A-B"):
        Answers(path, reader).give(knee, "1", "", False)
    for slip, meant in (("zoe", "Zoé"), ("AB", "A-B")):
        with pytest.raises(UserError, match=f"--reader {meant},"):
            Answers(path, slip)
    assert [Answers(path, reader).beside for reader in ("ZOÉ", "a-b", "AC")] == [False, True, True]


def test_a_table_that_is_moved_from_its_films_is_refused(tmp_path):
    (film := tmp_path / "a.png").touch()
    answers = Answers(path := tmp_path / "labels.csv")
    for name in ("a.png", "deleted.png"):
        answers.give(Grade(tmp_path / name, "ok"), "1", "", False)
    Answers(path).require_in_place([film])
    (tmp_path / "else").mkdir()
    with pytest.raises(UserError, match=r"else/a\.png\nIts paths start from its own folder"):
        Answers(path.move_into(tmp_path / "else")).require_in_place([film])
