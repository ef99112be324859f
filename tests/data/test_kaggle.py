"""The real kagglehub against a local stand-in for Kaggle's API."""

import http.server
import json
import shutil
import threading
from pathlib import Path

import pytest
from kagglesdk import kaggle_env

from tests.support import metrics, train


@pytest.fixture
def kaggle(own_knees, tmp_path, monkeypatch):
    shutil.copytree(own_knees / "test", own_knees / "auto_test")
    archive = Path(shutil.make_archive(tmp_path / "archive", "zip", own_knees)).read_bytes()

    class Api(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if asked["datasetSlug"] != "knee-osteoarthritis-dataset-with-severity":
                return self.send_error(404)
            download = "Download" in self.path
            body = archive if download else b'{"currentVersionNumber": 1}'
            self.send_response(200)
            self.send_header("Content-Type", "application/zip" if download else "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Api)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setitem(kaggle_env._env_to_endpoint, kaggle_env.KaggleEnv.PROD, address)
    monkeypatch.setenv("KAGGLEHUB_CACHE", str(tmp_path / "kaggle"))
    monkeypatch.setenv("KAGGLE_CONFIG_DIR", str(tmp_path))
    yield
    server.shutdown()


def test_download_and_train(kaggle, tmp_path, capsys):
    assert train(tmp_path / "run", "data=kaggle") == 0
    assert "from Kaggle" in capsys.readouterr().err
    found = metrics(tmp_path / "run")
    assert not found["synthetic"]
    assert found["data"]["left_out"] == {"auto_test": found["test"]["n"]}


def test_a_failed_download_names_the_way_round(kaggle, tmp_path, capsys):
    assert train(tmp_path / "run", "data=kaggle", "data.kaggle=someone/else") == 1
    assert "data.source=FOLDER" in capsys.readouterr().err
