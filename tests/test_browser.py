"""A student's first minutes, in real JupyterLab and headless Chromium."""

import shutil
from contextlib import contextmanager

import pytest
from course_kit import lesson, read, running_lab
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium")
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
PATIENCE = 180_000  # ms
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on the PATH"),
]


@contextmanager
def opened(path, home):
    """The page of a student's copy of this lesson, and its server."""
    with running_lab(home) as (_, server), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(PATIENCE)
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(f"{server['url']}lab/tree/{path.name}?token={server['token']}")
        page.get_by_text("| Idle").wait_for()
        yield page, server
        browser.close()
    assert not [url for url in requests if url.startswith("http") and server["url"] not in url]


def run_all(page):
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()


def save(page):
    with page.expect_response(
        lambda reply: reply.request.method == "PUT" and ".ipynb" in reply.url
    ):
        page.keyboard.press("Control+s")


def test_run_all_during_a_run_leaves_every_output(tmp_path):
    path = lesson("02")
    with opened(path, tmp_path) as (page, _):
        run_all(page)
        page.get_by_text("| Busy").wait_for()
        run_all(page)
        page.get_by_text("| Idle").wait_for()
        expect(page.get_by_text("[*]:")).to_have_count(0, timeout=PATIENCE)
        save(page)
    ours, theirs = (
        [cell for cell in read(each).cells if cell.cell_type == "code"]
        for each in (path, tmp_path / "lessons" / path.name)
    )
    assert theirs[0].execution_count > len(theirs)  # the second run made these outputs
    assert [bool(cell.outputs) for cell in theirs] == [bool(cell.outputs) for cell in ours]


def test_a_slider_redraws_its_figure_which_outlives_a_restart(tmp_path):
    path = lesson("01")
    with opened(path, tmp_path) as (page, server):
        run_all(page)

        # The body runs to its end, and the first blank exercise gives a hint.
        page.get_by_text("is still blank").first.wait_for(state="attached")
        widget = page.locator(".widget-vbox:has(.noUi-handle)").first
        widget.scroll_into_view_if_needed()
        picture = widget.locator("img")
        expect(picture).to_be_visible(timeout=PATIENCE)
        before, address = picture.screenshot(), picture.get_attribute("src")

        track = widget.locator(".noUi-base").first
        box = track.bounding_box()
        widget.locator(".noUi-handle").first.hover()
        page.mouse.down()
        page.mouse.move(box["x"] + 0.9 * box["width"], box["y"], steps=5)
        page.mouse.up()
        expect(picture).not_to_have_attribute("src", address, timeout=PATIENCE)
        picture.evaluate("image => image.decode()")
        assert picture.screenshot() != before
        page.screenshot(path=tmp_path / "widget.png")
        expect(page.get_by_text("Jupyter news")).to_have_count(0)

        # Saved, and opened again with a new kernel, the lesson still has that figure.
        save(page)
        api, token = f"{server['url']}api/", {"Authorization": f"token {server['token']}"}
        for session in page.request.get(f"{api}sessions", headers=token).json():
            assert page.request.delete(f"{api}sessions/{session['id']}", headers=token).ok
        page.on("dialog", lambda dialog: dialog.accept())
        page.reload()
        page.get_by_text("| Idle").wait_for()
        index = next(i for i, c in enumerate(read(path).cells) if "course.explore(" in c.source)
        (cell := page.locator(".jp-Notebook .jp-Cell").nth(index)).scroll_into_view_if_needed()
        expect(cell.locator(".jp-RenderedImage img")).to_be_visible(timeout=PATIENCE)
        expect(page.get_by_text("Error displaying widget")).to_have_count(0)
        page.screenshot(path=tmp_path / "reopened.png")
