import shutil
import subprocess
import sys
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
from PIL import Image

from kneeoa.spreadsheet import read_csv
from tests.support import knee


class Server:
    """`kneeoa review` in a process of its own."""

    def __init__(self, labels, *arguments):
        command = [sys.executable, "-m", "kneeoa", "review", "--no-browser", "--device=cpu"]
        command += ["--labels", *map(str, (labels, *arguments))]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.labels, self.link = labels, self.process.stdout.readline().strip()
        parts = urlsplit(self.link)
        (self.token,), self.origin = parse_qs(parts.query)["token"], f"http://{parts.netloc}"
        headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx.Client(base_url=f"{self.origin}/api/", headers=headers, timeout=200)

    def get(self, path, **query):
        return self.http.get(path, params=query).raise_for_status().json()

    def answer(self, id, grade, was=""):
        return self.http.post(f"knees/{id}/answer", json={"grade": grade, "was": was})

    def rows(self):
        return read_csv(self.labels)

    def kill(self):
        self.http.close()
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def films(tmp_path):
    (folder := tmp_path / "films").mkdir()
    for number in range(5):
        Image.fromarray(knee(number, number)).save(folder / f"knee-{number}.png")
    return folder


@pytest.fixture
def serve(tmp_path):
    started = []

    def start(*arguments):
        started.append(Server(tmp_path / "labels.csv", *arguments))
        return started[-1]

    yield start
    for server in started:
        if server.process.returncode is None:
            server.kill()


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=program, args=offline)
