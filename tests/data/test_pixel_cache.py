import os
import pickle

import numpy as np
from PIL import Image

from kneeoa.data import pixel_cache
from kneeoa.data.pixel_cache import Pixels
from kneeoa.data.records import Record
from kneeoa.imaging.preprocessing import Preprocessing
from kneeoa.storage import cache_folder
from tests.support import knee

HOW = Preprocessing(128, (0, 128))


def test_each_version_of_a_file_is_decoded_once(tmp_path, monkeypatch):
    records = [Record(tmp_path / f"{seed}.bmp", 0) for seed in range(3)]
    for seed, record in enumerate(records):
        Image.fromarray(knee(seed)).save(record.path)
    read, decode = [], pixel_cache.read_image
    monkeypatch.setattr(pixel_cache, "read_image", lambda path: read.append(path) or decode(path))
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
    assert cache_folder("pixels").stat().st_mode & 0o777 == 0o700

    # A spawned loader worker gets the file's name, not the pixels.
    assert len(sent := pickle.dumps(second)) < 128 * 128
    assert np.array_equal(pickle.loads(sent)[1], second[1])
