import os
import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from kneeoa.data import cache_files, pixel_cache
from kneeoa.data.duplicates import near_pairs
from kneeoa.data.pixel_cache import Pixels
from kneeoa.data.records import Record
from kneeoa.data.sources import read_source
from kneeoa.errors import UserError
from kneeoa.imaging import films
from kneeoa.imaging.preprocessing import Preprocessing
from tests.support import ROOT, files_decoded, knee

HOW = Preprocessing(128, (0, 128))


@pytest.fixture
def records(tmp_path, monkeypatch):
    monkeypatch.setenv("KNEEOA_CACHE", str(tmp_path / "cache"))
    records = [Record(tmp_path / f"{seed}.bmp", 0) for seed in range(3)]
    for seed, record in enumerate(records):
        Image.fromarray(knee(seed)).save(record.path)
    return records


def test_each_version_of_a_file_is_decoded_once(records, tmp_path, monkeypatch):
    read = files_decoded(monkeypatch)
    first = Pixels(tmp_path, records, HOW)
    assert Pixels(tmp_path, records, HOW).fingerprints == first.fingerprints
    assert len(read) == 3

    # Other pixels, under the same size and modification time.
    before = records[1].path.stat()
    Image.fromarray(knee(2)).save(records[1].path)
    os.utime(records[1].path, ns=(before.st_atime_ns, before.st_mtime_ns))
    second = Pixels(tmp_path, records, HOW)
    assert read[3:] == [records[1].path]
    assert np.array_equal(second[1], first[2])
    assert np.array_equal(second[0], first[0])
    assert second.views(0).tobytes() == first.views(0).tobytes()
    assert cache_files.own_folder().stat().st_mode & 0o777 == 0o700
    assert len([*cache_files.own_folder().glob("*.pixels")]) == 1


def test_a_loaders_worker_gets_names_and_no_content(records, tmp_path):
    pixels = Pixels(tmp_path, records * 100, HOW)
    marks = pixels.fingerprints
    assert len(sent := pickle.dumps(pixels)) < 1500 + 8 * len(marks)
    assert np.array_equal(pickle.loads(sent)[299], pixels[2])
    assert pickle.loads(sent).fingerprints == marks


def test_only_the_caches_own_files_expire(records, tmp_path):
    (shared := tmp_path / "cache/pixels").mkdir(parents=True)
    shared.chmod(0o755)
    Pixels(tmp_path / "earlier", records, HOW).near_pairs(0.9)
    own = cache_files.own_folder()
    (shard,) = own.glob("*.pixels")
    (own / f".{shard.name}.x1_y.partial").touch()
    expired = [*own.glob("*-*")]
    theirs = [
        shared / "a-b.txt",
        shared / shard.name,
        own / "a-b.pixels",
        own / f"{shard.name}.bak",
    ]
    for path in theirs:
        path.write_text("theirs")
    for path in expired + theirs:
        os.utime(path, (0, 0))
    Pixels(tmp_path, records, HOW)
    assert len(expired) == 5 and not any(path.exists() for path in expired)
    assert {(path.read_text(), path.stat().st_mtime) for path in theirs} == {("theirs", 0)}
    assert shared.stat().st_mode & 0o777 == 0o755
    assert {*shared.iterdir()} == {own, *theirs[:2]}


@pytest.mark.parametrize("part", ["pixels", "views", "facts"])
def test_a_cut_file_is_made_again(part, records, tmp_path):
    wanted = (pixels := Pixels(tmp_path, records, HOW))[2], pixels.seen([2])
    (path,) = cache_files.own_folder().glob(f"*.{part}")
    os.truncate(path, path.stat().st_size // 3)
    pixels = Pixels(tmp_path, records, HOW)
    assert np.array_equal(pixels[2], wanted[0]) and pixels.seen([2]) == wanted[1]


def test_another_recipe_decodes_again(records, tmp_path, monkeypatch):
    before = Pixels(tmp_path, records, HOW)
    monkeypatch.setattr(films, "read_with_layout", lambda *_: (knee(7).astype(np.float32), None))
    monkeypatch.setattr(pixel_cache, "RECIPE", "edited")
    assert not np.array_equal(Pixels(tmp_path, records, HOW)[0], before[0])


def test_the_recipe_follows_code_locator_and_libraries(tmp_path, monkeypatch):
    package = tmp_path / "kneeoa"
    shutil.copytree(ROOT / "kneeoa", package, ignore=shutil.ignore_patterns("grader*"))
    monkeypatch.setattr(cache_files, "__file__", str(package / "data/cache_files.py"))
    monkeypatch.setattr(cache_files, "WEIGHTS", package / "shipped/locator.safetensors")
    (package / "training/module.py").write_text("# This shapes no pixel.")
    recipes = [cache_files._recipe()]
    assert recipes == [cache_files.RECIPE]
    edited = ["imaging/dicom.py", "imaging/preprocessing.py", "imaging/new.py", "data/matching.py"]
    for name in [*edited, "data/pixel_cache.py", "shipped/locator.safetensors"]:
        (package / name).write_text("# Edited.")
        recipes.append(cache_files._recipe())
    monkeypatch.setattr(cache_files, "distributions", lambda name: [SimpleNamespace(version="99")])
    assert len({*recipes, cache_files._recipe()}) == len(recipes) + 1


def test_the_search_for_copies_is_kept_for_the_same_images(records, tmp_path, monkeypatch):
    Image.fromarray(knee(0)[4:, 4:]).save(records[2].path)
    found = Pixels(tmp_path, records, HOW).near_pairs(0.96)
    assert {frozenset(pair) for pair in found} == {frozenset({0, 2})}
    assert Pixels(tmp_path, records[:2], HOW).near_pairs(0.96) == []
    monkeypatch.delattr(pixel_cache, "near_pairs")
    assert Pixels(tmp_path, records, HOW).near_pairs(0.96) == found


def test_processes_give_what_threads_do(knees, tmp_path, monkeypatch):
    records = read_source(knees).records
    threads = Pixels(knees, records, HOW)
    monkeypatch.setattr("kneeoa.parallel._MANY", 1)
    monkeypatch.setattr("kneeoa.parallel.usable_cores", lambda: 2)
    monkeypatch.setenv("KNEEOA_CACHE", str(tmp_path))
    read = files_decoded(monkeypatch)
    processes = Pixels(knees, records, HOW)
    assert not read and processes.fingerprints == threads.fingerprints
    assert all((processes[i] == threads[i]).all() for i in range(len(records)))
    views = [*map(processes.views, [*range(40), 7])]
    assert (7, 40) in near_pairs(views, [False] * 41, 0.96)
    monkeypatch.setattr("kneeoa.data.pixel_cache.RECIPE", "0" * 32)
    with pytest.raises(UserError, match="has changed since Python started"):
        Pixels(knees, records, HOW)
