import json
from collections import Counter
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from kneeoa.data.entries import anchored
from kneeoa.data.options import SourceOptions, SplitOptions
from kneeoa.data.sources import read_source
from kneeoa.data.splits import assign_splits, keep_earlier_splits
from kneeoa.errors import UserError

NORTH = """path,KL,patient,Laterality,split,Site,age,sex,date
a.png,0,1,left,train,North,59,1: Male,2019-12-31
b.png,KL2,1,right,train,north,"60,5",1: Male,2020-01-01
c.png,3,2,L,validation,South,NA,2: Female,2021-05-05
d.png,4,3,R,test,South,70,2: Female,2021-05-05
e.png,1,4,R,test,,80,2: Female,2021-05-05
"""
WEST = "Datei;Befund;patient;site;bmi\nf.png;2;1;West;30\ng.png;3;NA;West;25\n"
OWN = {"path_column": "Datei", "grade_column": "Befund"}


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("north.csv").write_text(NORTH)
    Path("west.csv").write_text(WEST)


BOTH = ["north.csv", {"source": "west.csv", **OWN}]


def read(source="north.csv", **options):
    return read_source(source, SourceOptions(**options))


def names(found, *splits):
    return "".join(r.path.stem for r in found.records if not splits or r.split in splits)


def test_patients_are_kept_apart_and_columns_are_shared(tmp_path):
    found = read(BOTH)
    assert (names(found), found.source) == ("abcdefg", tmp_path / "north.csv")
    assert [r.patient for r in found.records] == [*"11234", "1 [source 2]", ""]
    assert [r.columns["source"] for r in found.records] == [*"1111122"]
    assert len({tuple(record.columns) for record in found.records}) == 1
    assert [found.records[5].columns[name] for name in ("Site", "age", "bmi")] == ["West", "", "30"]
    assert names(found, "") == "fg"
    assert "taken for different people: 1" in found.describe()


def test_one_source_in_any_form():
    assert read(["north.csv"]) == read({"source": Path("north.csv")}) == read()
    assert read(OmegaConf.create(BOTH)) == read(BOTH)


def test_an_exclusion_must_match_in_some_source():
    assert names(read(BOTH, exclude=["a.png", "g.png"])) == "bcdef"
    with pytest.raises(UserError, match=r"(?s)match no file.*z\.png"):
        read(BOTH, exclude=["a.png", "z.png"])


def test_labels_are_merged_to_the_coarsest_scale():
    Path("oa.csv").write_text("path,label\nx.png,0\ny.png,1")
    Path("two.csv").write_text("path,label\nv.png,0\nw.png,1")
    oa = {"source": "oa.csv", "labels": "oa"}
    found = read(["north.csv", oa])
    assert (found.scale.name, [r.grade for r in found.records]) == ("oa", [0, 2, 2, 2, 0, 0, 2])
    assert [record.scale.name for record in found.records[4:6]] == ["5class", "oa"]
    with pytest.raises(UserError, match="neither can be put"):
        read([oa, {"source": "two.csv", "labels": "2class"}])


def test_a_file_in_two_sources_is_refused():
    Path("a.png").touch()
    Path("link.png").symlink_to("a.png")
    Path("other.csv").write_text("path,KL\nlink.png,2")
    for other in ("north.csv", "other.csv"):
        with pytest.raises(UserError, match=r"(?s)more than one source.*sources 1 and 2"):
            read(["north.csv", other])


def test_parts_of_one_table_share_their_patients():
    found = read([{"source": "north.csv", "where": f"side={side}"} for side in "LR"])
    assert [(r.path.stem, r.patient) for r in found.records] == [
        *zip("acbde", "12134", strict=True)
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "is empty"),
        ([{"grade_column": "KL"}], "is not a source"),
        ([["north.csv"]], "is not a source"),
        (["north.csv", "none.csv"], "'none.csv' does not exist"),
        (["north.csv", "west.csv"], "Source 2: .* no header row"),
        ({"source": "north.csv", "grade": "KL"}, "grade: not one of a source's options"),
        ({"source": "north.csv", "where": "North"}, "where: 'North' is not a condition"),
    ],
)
def test_a_bad_entry_is_named(source, message):
    with pytest.raises(UserError, match=message):
        read(source)


def test_anchored_sources_read_alike_from_elsewhere(monkeypatch, tmp_path):
    Path("films").mkdir()
    Path("skip.txt").write_text("a.png")
    Path("own.txt").write_text("g.png")
    given = ["north.csv", {**BOTH[1], "images": Path("films"), "exclude": "own.txt"}]
    options = SourceOptions(exclude="skip.txt")
    before, (source, fixed) = read_source(given, options), anchored(given, options)
    assert options.exclude == ["skip.txt"]
    monkeypatch.chdir("films")
    assert read_source(json.loads(json.dumps(source)), fixed) == before
    assert anchored(source, fixed) == (source, fixed)
    assert anchored(Path("../north.csv"), fixed)[0] == str(tmp_path / "north.csv")


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("site=North", "ab"),
        ("site != north", "cde"),
        ("site=North|NA", "abe"),
        ("age>=60", "bde"),
        ("age<60.5", "a"),
        ("age=70.0", "d"),
        (["age>59", "site=South"], "d"),
        ("sex=female", "cde"),
        ("sex=1", "ab"),
        ("side=L", "ac"),
        ("Laterality=right", "bde"),
        ("split=val", "c"),
        ("KL>=2", "bcd"),
        ("grade=2|3", "bc"),
        ("patient!=1", "cde"),
        ("date>=2020-01-01", "bcde"),
        ("source=1", "abcde"),
    ],
)
def test_where(where, kept):
    found = read(where=where)
    assert names(found) == kept
    assert found.left_out_counts() == ({"filtered out": 5 - len(kept)} if len(kept) < 5 else {})
    assert names(read(test_where=where), "test") == kept


@pytest.mark.parametrize("option", ["where", "test_where"])
@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("town=North", r"(?s)names no column.*Site"),
        ("site=North|Suoth", r"(?s)no graded row has 'Suoth'.*South"),
        ("site!=Suoth", "no graded row has 'Suoth'"),
        ("site>3", "cannot be tried on 'North'"),
        ("date>2020", "cannot be tried on '2019-12-31'"),
        ("age>old", "must compare with one number"),
        ("age>99", "No graded image meets"),
        (["site=North", "site=South"], "No graded image meets"),
    ],
)
def test_a_mistyped_condition_is_refused(option, where, message):
    with pytest.raises(UserError, match=message):
        read(**{option: where})


def test_dates_and_numbers_as_people_write_them():
    text = NORTH.replace("2019-12-31", "31/12/2019").replace("2020-01-01", "1 Jan 2020")
    Path("north.csv").write_text(
        text.replace("2021-05-05", "05/06/2021").replace(",70,", ",7E+01,")
    )
    assert names(read(where="age>=70")) == "de"
    with pytest.raises(UserError, match="'05/06/2021', which is an ambiguous date"):
        read(where="date>=2021-06-01")
    Path("north.csv").write_text(NORTH.replace("2021-05-05", "05/06/2021"))
    assert names(read(where="date>=2021-06-01", date_format="%d/%m/%Y")) == "cde"
    assert names(read(where="date=2021-06-05", date_format="%d/%m/%Y")) == "cde"


def test_a_filtered_row_need_not_be_sound():
    Path("north.csv").write_text(NORTH + "h.png,TKR,5,R,test,,80,,")
    assert names(read(where="KL!=TKR")) == "abcde"


def test_a_filter_on_a_folder():
    for name in ("train/0/9000001L.png", "train/2/9000001R.png", "test/3/9000002R.png"):
        Path("data", name).parent.mkdir(parents=True)
        Path("data", name).touch()
    assert names(read("data", where=["side=right", "split=train"])) == "9000001R"


def test_a_filter_on_several_sources():
    assert names(read(BOTH, where="site=South|West")) == "cdfg"
    assert names(read(BOTH, where="source=2")) == "fg"
    assert names(read(BOTH, test_where="source=2"), "test") == "fg"
    with pytest.raises(UserError, match="Source 2 has no column age"):
        read(BOTH, where="age>=60")
    assert names(read([BOTH[0], {**BOTH[1], "where": []}], where="age>=60")) == "bdefg"


def test_the_chosen_test_shares_nothing_with_the_rest():
    found = read(test_where="age<60")
    assert (names(found, "test"), names(found)) == ("a", "ac")
    assert found.left_out_counts() == {
        "in the given test split, but not the chosen one": 2,
        "patient is in the chosen test split": 1,
    }
    with pytest.raises(UserError, match="each choose a test split"):
        keep_earlier_splits(Path("run"), found.records, ["", ""])


def hospital(name, split=lambda n: ""):
    rows = [f"{name}{n}.png,{n % 5},{n},{'ABC'[n % 3]},{split(n)}" for n in range(300)]
    Path(name).write_text("\n".join(["path,KL,patient,site,split", *rows]))
    return name


def dealt(found, by, test=True, **options):
    """Counts by a column and split, after dealing as the data set does."""
    for record in found.records if options.get("splits") == "new" else ():
        record.split = ""
    given = {record.split for record in found.records} - {""}
    groups = [[record] for record in found.records if test or record.split != "test"]
    assign_splits(groups, given, SplitOptions(**options))
    return Counter((record.columns[by], record.split) for record in found.records)


@pytest.mark.parametrize("options", [{}, {"test": False}, {"splits": "new"}, {"folds": 7}])
def test_leaving_one_site_out(options):
    counts = dealt(read(hospital("x"), test_where="site=B"), "site", **options)
    assert {key: n for key, n in counts.items() if {"B", "test"} & {*key}} == {("B", "test"): 100}
    assert counts["A", "val"] + counts["C", "val"] == pytest.approx(30, abs=3)
    assert counts["A", "train"] + counts["C", "train"] == pytest.approx(170, abs=3)


def test_a_source_without_splits_is_dealt_beside_one_with_them():
    given = hospital("x", lambda n: "test" if n < 100 else "train")
    counts = dealt(read([given, hospital("y")]), "source")
    wanted = {("1", "train"): 170, ("1", "val"): 30, ("1", "test"): 100}
    wanted |= {("2", "train"): 195, ("2", "val"): 45, ("2", "test"): 60}
    assert counts == pytest.approx(wanted, abs=3)
