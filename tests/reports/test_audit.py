from PIL import Image

from tests.support import files_decoded, film, knee, kneeoa, train


def test_the_list_of_two_knees_is_the_users_to_edit(own_knees, tmp_path, capsys):
    for number in (0, 1):
        picture = film(knee(900 + number, 0), knee(902 + number, 4))[0]
        Image.fromarray(picture).save(own_knees / f"test/4/both{number}.png")
    command, listed = ["audit", own_knees, "--out", tmp_path / "a"], tmp_path / "a/two-knees.txt"
    assert kneeoa(*command) == 1
    listed.write_text(edited := listed.read_text().splitlines()[0])
    capsys.readouterr()
    assert kneeoa(*command) == 1
    said = capsys.readouterr()
    assert "two-knees.txt has changed" in said.err and not said.out
    assert kneeoa(*command, "--exclude", listed) == 1
    assert kneeoa(*command, "--exclude", tmp_path / "a/two-knees-2.txt", "--exclude", listed) == 0
    assert listed.read_text() == edited
    assert len((tmp_path / "a/two-knees-2.txt").read_text().splitlines()) == 2


def test_the_default_recipe_decodes_nothing_that_the_audit_has(own_knees, tmp_path, monkeypatch):
    assert kneeoa("audit", own_knees, "--framing=joint", "--out", tmp_path / "a") == 0
    read, options = files_decoded(monkeypatch), ["data.framing=joint", "data.size=224"]
    assert train(tmp_path / "run", f"data.source={own_knees}", *options) == 0
    assert not read
