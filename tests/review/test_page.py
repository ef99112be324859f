"""The page in Chromium, as a reader uses it."""

import pytest
from PIL import Image
from playwright.sync_api import expect

from kneeoa import Grader
from kneeoa.spreadsheet import read_csv
from tests.support import knee

expect.set_options(timeout=120_000)
BRIGHTNESS = """() => { const c = document.getElementById("knee");
    const { data } = c.getContext("2d").getImageData(0, 0, c.width, c.height);
    return data.reduce((sum, value, i) => sum + (i % 4 ? 0 : value), 0) / (data.length / 4); }"""


@pytest.fixture
def open_tab(browser):
    context, faults = browser.new_context(viewport={"width": 1280, "height": 680}), []

    def open_(server):
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda r: server.origin in r.url or faults.append(r.url))
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        page.goto(server.link)
        return settled(page)

    yield open_
    context.close()
    assert not faults


def settled(page):
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")
    return page


def press(page, key):
    """Returns the name of the file that then shows."""
    page.keyboard.press(key)
    return settled(page).inner_text("#name")


def answers(server):
    return {row["path"].rpartition("/")[2]: row["KL"] for row in server.rows() if row["KL"]}


def test_grading_by_keyboard_loses_nothing(serve, films, open_tab):
    server = serve(films)
    page, other = open_tab(server), open_tab(server)
    first = page.inner_text("#name")
    expect(page.locator("#model")).to_contain_text("hidden")
    second = press(page, "3")
    assert answers(server) == {first: "3"}
    expect(page.locator("#previous")).to_contain_text("You: KL3. Model: KL")
    expect(page.locator("#agreement")).to_contain_text("Of 1 blinded")

    assert press(other, "0") == first
    expect(other.locator("#message")).to_contain_text("Not saved")
    third = press(page, "x")
    assert answers(server) == {first: "3", second: "ungraded"}
    page.reload()
    assert settled(page).inner_text("#name") == third
    assert press(page, "u") == second
    assert answers(server) == {first: "3"}

    page.evaluate("""document.body.dispatchEvent(
        new KeyboardEvent("keydown", { key: "&", code: "Digit1", bubbles: true }))""")  # AZERTY
    assert settled(page).inner_text("#name") == third
    server.kill()
    assert press(page, "2") == third
    expect(page.locator("#message")).to_contain_text("not running")
    assert answers(server) == {first: "3", second: "1"}
    assert open_tab(serve(films)).inner_text("#name") == third


def test_the_viewer_the_list_and_dropped_files(serve, films, open_tab, tmp_path):
    name = "<img src=x onerror=alert(1)>.png"
    Image.new("L", (200, 200), 9).save(films / name)
    page = open_tab(serve(films))
    plain = page.evaluate(BRIGHTNESS)
    for key in "w+":
        press(page, key)
        assert page.evaluate(BRIGHTNESS) > plain + 3
        press(page, "r")
        assert page.evaluate(BRIGHTNESS) == plain > 20
    assert page.evaluate("document.documentElement.scrollWidth") == 1280

    page.once("dialog", lambda dialog: dialog.accept())
    page.uncheck("#blind")
    expect(settled(page).locator("#model")).to_contain_text("range KL")
    press(page, "h")
    expect(page.locator("#heatmap")).to_have_attribute("aria-pressed", "true")
    page.select_option("#show", "refused")
    expect(page.locator("#list button")).to_have_text([f"{name}refused"])
    page.click("#list button")
    expect(page.locator("#model")).to_contain_text("blank")
    assert page.inner_text("#name") == name and not page.locator("img").count()

    Image.fromarray(knee(9)).save(tmp_path / "new.png")
    drop = """bytes => { const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "new.png"));
        document.dispatchEvent(new DragEvent("drop", { dataTransfer })); }"""
    page.evaluate(drop, [*(tmp_path / "new.png").read_bytes()])
    expect(page.locator("#name")).to_have_text("new.png")


def test_grade_adapt_and_download(serve, films, open_tab, tmp_path):
    for number in range(5, 30):
        Image.fromarray(knee(number, number % 5)).save(films / f"knee-{number}.png")
    page = open_tab(serve(films))
    page.click("#adapt")
    expect(page.locator("#message")).to_contain_text("You have given 0")
    name = page.inner_text("#name")
    while name:  # A reader who grades lower than the phantoms are drawn.
        name = press(page, str(max(0, int(name[5:-4]) % 5 - 2)))
    page.click("#adapt")
    page.click("#adaptation button")
    expect(page.locator("#adapt")).to_have_text("See the adaptation")
    expect(page.locator("#adaptation")).to_be_hidden()
    page.click("#adapt")
    for text in ("Adapted, with new ranges", "a range spans", "Each of 30 knees"):
        expect(page.locator("#outcome")).to_contain_text(text)
    page.click("#adaptation button")
    expect(page.locator("#agreement")).to_contain_text("Agreement with labels-model@")
    expect(page.locator("#agreement")).to_contain_text("30 that the model learned from")
    page.once("dialog", lambda dialog: dialog.accept())
    expect(page.locator("#download")).to_be_enabled()
    with page.expect_download() as download:
        page.click("#download")
    rows, grades = read_csv(download.value.path()), Grader(tmp_path / "labels-model").grade(films)
    assert [(row["class"], row["model"]) for row in rows] == [(g.name, g.model) for g in grades]
