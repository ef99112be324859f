import http.client
import io
import socket

import httpx
import numpy as np
import pytest
from PIL import Image

import kneeoa
from kneeoa.data.sources import read_source
from kneeoa.review.guard import MOST_BYTES
from kneeoa.spreadsheet import read_csv
from tests.support import film, knee, write_dicom
from tests.support import kneeoa as command


def test_only_the_page_with_its_token_is_answered(serve, films):
    server = serve(films)
    assert server.link.startswith("http://127.0.0.1:")
    assert httpx.get(server.link).status_code == 200
    for path in ("/", "/api/knees", "/api/knees/0/0/film", "/?token=", "/?ticket=", "/?token=é"):
        assert httpx.get(server.origin + path).status_code == 403
    for header in ({"Host": "example.org"}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
        assert server.http.get("state", headers=header).status_code == 403
    assert server.http.get("state", headers={"Origin": server.origin}).status_code == 200
    for path in ("knees/5/0/film", "knees/0/1", "knees/-1/0", "knees/..%2Flabels.csv/0"):
        assert server.http.get(path).status_code == 404
    assert server.answer("0/0", "5").status_code == 400
    assert server.http.post("grade", content=iter([b"x"])).status_code == 411
    connection = http.client.HTTPConnection(server.origin.removeprefix("http://"))
    too_much = {"Content-Length": MOST_BYTES + 1}
    connection.request("POST", f"/api/grade?token={server.token}", headers=too_much)
    assert connection.getresponse().status == 413
    connection.close()
    assert not server.labels.exists()


def test_a_blinded_reader_learns_nothing_until_she_answers(serve, films):
    server = serve(films)
    first, second = server.get("upcoming", count=2)
    assert server.get(f"knees/{first}", wait=True)["model"] is None
    assert server.http.get(f"knees/{first}/heatmap").status_code == 400
    assert server.answer(first, "2").status_code == 204
    assert server.get(f"knees/{first}", wait=True)["model"]["name"].startswith("KL")
    assert server.get(f"knees/{second}", wait=True, blind=False)["model"]
    listed = server.get("knees", order="doubt")["knees"]
    assert [own["id"] for own in listed] == [f"{n}/0" for n in range(5)]
    assert [own["id"] for own in listed if own["model"]] == [first]

    server.kill()
    server = serve(films)
    assert server.get("upcoming") == [second]
    server.answer(second, "1"), server.answer("4/0", "ungraded")
    given = [(row["KL"], row["saw_model"]) for row in server.rows()]
    assert given == [("2", "no"), ("1", "yes"), ("ungraded", "no")]
    assert server.answer(first, "3").status_code == 409
    for grade, was, saw in (("3", "2", "yes"), ("2", "3", "no")):
        server.answer(first, grade, was)
        assert (server.rows()[0]["KL"], server.rows()[0]["saw_model"]) == (grade, saw)


def test_doubtful_knees_come_first_and_the_download_is_predicts_file(
    serve, films, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (films / "broken.png").write_text("not a picture")
    server = serve(films)
    (tmp_path / "download.csv").write_bytes(server.http.get("grades.csv").content)
    command("predict", "films", "--out", tmp_path / "grades.csv", "--device=cpu")
    assert read_csv(tmp_path / "download.csv") == read_csv(tmp_path / "grades.csv")
    grades = [g for g in kneeoa.Grader(device="cpu").grade(films) if g.status == "ok"]
    wanted = [grade.path.name for grade in sorted(grades, key=lambda grade: -grade.doubt)]
    listed = server.get("knees", blind=False, order="doubt")["knees"]
    assert [own["name"] for own in listed] == [*wanted, "broken.png"]
    assert server.get("knees", show="refused")["knees"][0]["status"].startswith("unreadable")
    assert server.http.post("films", content=(films / "knee-1.png").read_bytes()).is_success
    assert server.get("knees")["count"] == 6
    assert server.get("knees", text="EE-3")["count"] == 1


def test_two_readers_and_films_of_both_knees_make_one_label_table(serve, films, tmp_path):
    both = film(knee(7, 0), knee(8, 4))[0]
    Image.fromarray(both).save(films / "=both, é.png")
    tags = {"PatientID": "7", "StudyDate": "20260101"}
    write_dicom(films / "tagged.dcm", both[:, ::-1].copy(), PatientOrientation=["L", "F"], **tags)
    for number in range(2):  # One knee twice on a day.
        write_dicom(films / f"again-{number}", knee(20 + number), Laterality="L", **tags)
    first = serve(films)
    model = {}
    while ids := first.get("upcoming"):
        own = first.get(f"knees/{ids[0]}", blind=False, wait=True)
        model[ids[0]] = own["model"]["prediction"]
        first.answer(ids[0], "4" if own["name"] == "again-0" else str(model[ids[0]]))
    second = serve(films, "--reader", "Zoë")
    for id in model:
        assert second.answer(id, "1").status_code == 204
    first.answer("0/0", str(model["0/0"]), first.get("knees/0/0")["answer"])
    assert {(row["KL_by_Zoë"], row["saw_model_Zoë"]) for row in first.rows()} == {("1", "no")}

    assert len(read_source(first.labels).records) == len(model) == 11
    found = kneeoa.evaluate(first.labels, second_reader="KL_by_Zoë", device="cpu")
    rows = [row for row in found.predictions if row["path"].name != "again-0"]
    assert [row["prediction"] for row in rows] == [row["label"] for row in rows]
    assert {row["side"] for row in rows if row["path"].name == "tagged.dcm"} == {"L", "R"}
    assert found.metrics["test"]["readers"]["first and second reader"]["n"] == 11
    assert found.metrics["notices"][0].endswith("flatters it: 11.")


def test_uploads(serve, films, tmp_path):
    server, path = serve(), films / "knee-3.png"
    (wanted,) = kneeoa.Grader(device="cpu").grade(path)
    for how in ({"content": path.read_bytes()}, {"files": {"file": path.read_bytes()}}):
        (found,) = server.http.post("grade", **how).json()["knees"]
        assert [found[f"p_{n}"] for n in range(5)] == pytest.approx(wanted.probabilities, abs=1e-6)
    assert server.http.post("films", content=b"text").status_code == 400
    assert not (tmp_path / "labels-films").exists()
    for name in ("../../up.png", "again.png"):
        kept = server.http.post("films", content=path.read_bytes(), params={"name": name})
        assert kept.json() == {"id": "0/0"}
    server.answer("0/0", "3")
    (record,) = read_source(server.labels).records
    assert record.path.parts[-3::2] == ("labels-films", "up.png")
    picture = server.http.get("knees/0/0/picture")
    greys = np.frombuffer(picture.content, "<u2")
    assert np.corrcoef(greys, knee(3, 3).ravel())[0, 1] > 0.999
    assert Image.open(io.BytesIO(server.http.get("knees/0/0/heatmap").content)).width == 224
    server.kill()
    assert serve().get("knees")["knees"][0]["answer"] == "3"


def test_what_cannot_be_served_is_refused_at_once(films, tmp_path, capsys):
    (table := tmp_path / "study.csv").write_text("path,KL\na.png,2\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, message in (
            ([films, "--labels", table], "left as it is"),
            ([films, "--labels", tmp_path / "a.xlsx"], "--labels a.csv"),
            ([tmp_path / "absent"], "missing"),
            ([films, "--reader", "=A1"], "--reader"),
            ([films, "--port", taken.getsockname()[1]], "in use"),
        ):
            assert command("review", "--no-browser", *arguments) == 1
            assert message in capsys.readouterr().err
    assert table.read_text() == "path,KL\na.png,2\n"
