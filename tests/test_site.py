"""The site and the slides that `make site` builds, from docs/book."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from playwright.sync_api import expect, sync_playwright
from test_browser import CHROMIUM, PATIENCE, QUIET

from docs.book import __main__ as book
from docs.book import notebooks, pages, slides
from lcbhd.course import handout
from lcbhd.course.saving import NOT_STORED
from lcbhd.runtime.errors import UserError

ROOT = Path(__file__).parents[1]
REAL = "if real := course.hit_uav():\n    draw(real)"
ANSWER = "def f():\n    ### BEGIN SOLUTION\n    return 42\n    ### END SOLUTION"
ROLE = {"grade": False, "grade_id": "f", "locked": False, "schema_version": 3, "solution": True}


def saved(path, *cells):
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(new_notebook(cells=list(cells)), path)
    return path


def showing(source, kind, content, **metadata):
    outputs = [new_output("display_data", {kind: content})]
    return new_code_cell(source, outputs=outputs, metadata=metadata)


def test_readers_get_folded_code_and_no_answer(tmp_path):
    path = saved(
        tmp_path / "a.ipynb",
        showing("draw()", "image/png", "AAAA", jupyter={"source_hidden": True}),
        showing("table()", "text/markdown", "### Title\n| a |\n|---|"),
        showing(ANSWER, "text/plain", "42", nbgrader=ROLE),
    )
    figure, table, exercise = notebooks.for_readers(path, None).cells
    assert figure.metadata["tags"] == ["hide-input"] and figure.outputs
    assert table.metadata["tags"] == []
    assert table.outputs[0].data["text/markdown"].startswith("**Title**\n\n|")
    assert "42" not in exercise.source and not exercise.outputs


def test_an_answer_that_blanking_misses_stops_the_build(tmp_path):
    with pytest.raises(UserError, match="Cell 0 .* would publish an answer"):
        notebooks.for_readers(saved(tmp_path / "a.ipynb", new_code_cell(ANSWER)), None)


@pytest.mark.parametrize(
    ("code", "output", "used"),
    [
        (REAL, new_output("display_data", {"image/png": "AAAA"}), True),
        (REAL + " # older", new_output("display_data", {"image/png": "AAAA"}), False),
        (REAL, new_output("stream", text="This cell needs real images."), False),
        (REAL, new_output("display_data", {"text/markdown": NOT_STORED}), False),
    ],
    ids=["same-code", "other-code", "run-without-data", "stripped-too"],
)
def test_real_images_come_only_from_a_copy_that_fits(tmp_path, monkeypatch, code, output, used):
    monkeypatch.setattr(notebooks, "has_real_images", lambda: False)
    stripped = showing(REAL, "text/markdown", NOT_STORED)
    path = saved(tmp_path / "a.ipynb", new_markdown_cell("New prose"), stripped)
    saved(tmp_path / "executed/a.ipynb", new_code_cell(code, outputs=[output]))
    prose, cell = notebooks.for_readers(path, tmp_path / "executed").cells
    assert prose.source == "New prose"
    assert cell.outputs == ([output] if used else stripped.outputs)


@pytest.mark.slow
def test_a_lesson_is_run_once_for_its_real_images(tmp_path, real_data, capsys, monkeypatch):
    monkeypatch.setenv("LCBHD_DATA", os.path.relpath(real_data))
    source = (
        "import matplotlib.pyplot as plt\nfrom lcbhd import course\n"
        "if real := course.hit_uav():\n    plt.imshow(real.samples[0].image())\n    plt.show()"
    )
    if not notebooks.has_real_images():
        pytest.skip(f"{real_data} does not hold HIT-UAV")
    path = saved(tmp_path / "a.ipynb", showing(source, "text/markdown", NOT_STORED))
    before = path.read_bytes()
    for _ in range(2):
        (cell,) = notebooks.for_readers(path, tmp_path / "executed").cells
        assert "image/png" in cell.outputs[-1].data
    assert capsys.readouterr().out.count("running it") == 1
    assert path.read_bytes() == before


def test_every_link_gets_a_target_that_holds_no_answer(tmp_path):
    root, staged = tmp_path / "repo", tmp_path / "staged"
    links = {
        "[home](../README.md#use)": "[home](../index.md#use)",
        "[code](../pkg/a.py#L1)": "[code](../pkg/a.py.md)",
        "[template](../t.html)": "[template](../t.html.md)",
        "[`runs`](../runs)": "[`runs`](../runs/index.md)",
        "[![view](v.png)](../LICENSE)": "[![view](v.png)](../LICENSE.md)",
        "[draft](../private.ipynb)": "draft",
        "[model](../tests/answers.py)": "model",
        "`[code](../pkg/a.py)`": "`[code](../pkg/a.py)`",
        "[dead](gone.md) [web](https://a.example/b)": "[dead](gone.md) [web](https://a.example/b)",
    }
    others = "README.md LICENSE pkg/a.py runs/1.json runs/b.ipynb docs/v.png private.ipynb"
    for name in [*others.split(), "t.html", "tests/answers.py"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("x = 1")
    (root / "docs/page.md").write_text("\n".join(links))
    pages.Stage(root, staged, {"Manual": [root / "docs/page.md"], "Empty": []}).write({})

    assert (staged / "docs/page.md").read_text().splitlines() == list(links.values())
    wanted = "LICENSE.md docs/page.md docs/v.png index.md pkg/a.py.md runs/1.json runs/index.md"
    written = sorted(path.relative_to(staged).as_posix() for path in staged.rglob("*.*"))
    assert written == [*wanted.split(), "t.html.md"]
    assert "python\nx = 1" in (staged / "pkg/a.py.md").read_text()
    assert ":caption: Manual\n\ndocs/page.md\n" in (staged / "index.md").read_text()


def test_the_build_deletes_no_folder_that_it_did_not_make(tmp_path, monkeypatch):
    monkeypatch.setattr(book, "install_scripts", lambda: None)
    (mine := tmp_path / "source").mkdir()
    with pytest.raises(UserError, match="not from an earlier build"):
        book.build(tmp_path, None)
    assert mine.exists()


def deck(*sections):
    question = "<p><strong>Question.</strong> Why?</p><p><strong>Time.</strong> An hour.</p>"
    inner = "".join(f'<section id="s"><span id="1"></span>{text}</section>' for text in sections)
    page = f'<section id="top"><h1>Lesson</h1>{question}{inner}</section>'
    return slides.cut(BeautifulSoup(page, "html.parser").section)


def cell(output):
    return f'<div class="cell"><pre>code()</pre><div class="cell_output">{output}</div></div>'


def test_a_prediction_comes_before_its_figure_and_the_notice_with_it():
    printed = '<div class="stream"><pre>Training: 50%|##  |\nAP 70\n</pre></div>'
    found = deck(
        "<h2>Idea</h2><p>Opening.</p><p>A detail.</p><p>So:</p><div class='math'>x</div>"
        f"{cell(printed.replace('70', '1'))}<p><strong>Predict.</strong> Which?</p>"
        f"{cell(printed + '<img src=a.png>')}<p><strong>Notice.</strong> That.</p><p>More.</p>",
        "<h2>Takeaways</h2><p>One.</p><p>Two.</p><section><h3>Further reading</h3></section>",
        "<h2>Exercises</h2><p>Solve.</p>",
    )
    assert [(s.kind, [b.get("src", b.text) for b in s.blocks]) for s in found] == [
        ("title", ["Question. Why?"]),
        ("predict", ["Opening.", "So:", "x", "Predict. Which?"]),
        ("explained", ["a.png", "AP 70", "Notice. That."]),
        ("text", ["One.", "Two."]),
    ]


def test_a_notice_that_goes_on_as_a_list_repeats_its_figure():
    notice = "<p><strong>Notice.</strong> Two things:</p><ul><li>One.</li><li>Two.</li></ul>"
    _, *found = deck(f"<h2>Idea</h2>{cell('<img src=a.png>')}{notice}")
    names = [[block.name for block in slide.blocks] for slide in found]
    assert names == [["img", "p"], ["img", "ul"]]


def test_long_lists_and_tables_are_cut_and_lose_nothing():
    items = "".join(f"<li>{n} {'word ' * 40}</li>" for n in range(9))
    _, *steps = deck(f"<h2>Steps</h2><ol>{items}</ol>")
    lists = [slide.blocks[0] for slide in steps]
    assert len(lists) > 1 and all(int(ol["start"]) == int(ol.li.text[0]) + 1 for ol in lists)
    assert [li.text[0] for ol in lists for li in ol("li")] == list("012345678")

    rows = "".join(f"<tr><td>{n}</td></tr>" for n in range(30))
    table = f"<table><thead><tr><th>n</th></tr></thead><tbody>{rows}</tbody></table>"
    _, *parts = deck(f"<h2>Rows</h2><div>{table}</div>")
    tables = [slide.blocks[0] for slide in parts]
    assert len(tables) > 1 and all(each.th.text == "n" for each in tables)
    assert [int(td.text) for each in tables for td in each("td")] == list(range(30))


@cache
def parsed(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


def faults(html):
    """Every dead link or anchor, and every resource that another host would serve."""
    found = []
    for page in sorted(html.rglob("*.html")):
        for tag in parsed(page).select("[href], [src]"):
            address = tag.get("href", tag.get("src"))
            url = urlsplit(address)
            target = (page.parent / unquote(url.path)).resolve() if url.path else page
            if url.scheme or url.netloc:
                wrong = tag.name != "a" and url.scheme != "data"
            elif not (target.is_file() and target.is_relative_to(html)):
                wrong = True
            else:
                wrong = url.fragment and unquote(url.fragment) not in anchors(target)
            found += [f"{page.name}: {address}"] if wrong else []
    for sheet in html.rglob("*.css"):
        remote = r"""(?:url\(|@import )["']?((?:https?:)?//[^"')]+)"""
        found += [f"{sheet.name}: {url}" for url in re.findall(remote, sheet.read_text("utf-8"))]
    return found


@cache
def anchors(page):
    return {tag["id"] for tag in parsed(page).select("[id]")}


def test_the_link_check_finds_each_kind_of_fault(tmp_path):
    (tmp_path / "a.html").write_text(
        '<a id="here" href="a.html#here"></a><a href="https://a.example"></a>'
        '<a href="#gone"></a><img src="gone.png"><script src="//cdn.example/a.js"></script>'
    )
    (tmp_path / "a.css").write_text("@import 'https://fonts.example/a';")
    wanted = ["#gone", "gone.png", "//cdn.example/a.js", "https://fonts.example/a"]
    assert [fault.split(": ")[1] for fault in faults(tmp_path)] == wanted


@pytest.fixture(scope="module")
def html(tmp_path_factory):
    if not (importlib.util.find_spec("myst_nb") and shutil.which("npm")):
        pytest.skip('the site needs npm, and pip install -e ".[site]"')
    out = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "docs.book", "--no-real-images", "--out", out]
    subprocess.run(command, cwd=ROOT, check=True)
    return out / "html"


def page_of(html, path):
    return html / path.relative_to(ROOT).with_suffix(".html")


@pytest.mark.slow
def test_the_site_has_no_dead_link_and_no_external_resource(html):
    assert faults(html) == []
    menu = {link["href"] for link in parsed(html / "index.html").select(".sidebar-tree a")}
    everything = [*handout.lessons(), *handout.assignments(), *pages.manual(ROOT)]
    assert menu == {page_of(html, path).relative_to(html).as_posix() for path in everything}
    for path in handout.lessons():
        assert parsed(page_of(html, path)).select_one(".banner a")["href"].endswith(".slides.html")


@pytest.mark.slow
def test_the_site_has_no_answer_and_no_hidden_test(html):
    assert not list(html.rglob("*.ipynb*"))
    secret = re.compile(r"BEGIN (SOLUTION|HIDDEN TESTS)\n(.*?)\n[ #]*END \1", re.DOTALL)
    checked = 0

    def letters(text):
        return re.sub(r"\W", "", text)

    for path in [*handout.lessons(), *handout.assignments()]:
        cells = nbformat.read(path, as_version=4).cells
        text = "\n".join(cell.source for cell in cells)
        outputs = [out.get("data", {}) for cell in cells for out in cell.get("outputs", [])]
        public = letters(secret.sub("", text) + "".join(o.get("text/plain", "") for o in outputs))
        shown = letters(parsed(page_of(html, path)).text)
        assert "BEGINSOLUTION" not in shown and "BEGINHIDDEN" not in shown
        for _, block in secret.findall(text):
            for line in map(letters, block.splitlines()):
                if len(line) > 20 and line not in public:
                    assert line not in shown, path.name
                    checked += 1
    assert checked > 100


# Goes to each slide. Gives its number, its text's size, and whether anything passes its edge.
MEASURE = """() => Reveal.getSlides().map((slide, index) => {
  Reveal.slide(index, 0, 0);
  const content = slide.querySelector(".content"), edge = slide.getBoundingClientRect();
  const outside = [...slide.querySelectorAll("h2, .content > *, .katex-html > *, td")]
    .map((element) => element.getBoundingClientRect())
    .some((box) => box.bottom > edge.bottom || box.right > edge.right || box.left < edge.left);
  const clipped = content.scrollWidth > content.clientWidth + 1 || !content.clientHeight;
  return [index, parseFloat(getComputedStyle(content).fontSize), outside || clipped];
})"""


PHONE, PROJECTOR = {"width": 390, "height": 760}, {"width": 1280, "height": 720}


@pytest.fixture
def page():
    """A phone with no network. A script's error or a request to any host fails the test."""
    if CHROMIUM is None:
        pytest.skip("chromium is not on the PATH")
    problems = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page = browser.new_page(viewport=PHONE, offline=True)
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", lambda error: problems.append(f"{page.url}: {error}"))
        page.on("request", lambda r: r.url.startswith("http") and problems.append(r.url))
        yield page
        browser.close()
    assert problems == []


@pytest.mark.slow
def test_search_and_formulae_work_offline_and_pages_fit_a_phone(html, page):
    page.goto(f"{(html / 'search.html').as_uri()}?q=Cholesky")
    expect(page.locator('ul.search a[href*="06_"]').first).to_be_visible(timeout=PATIENCE)
    everything = [*handout.lessons(), *handout.assignments(), *pages.manual(ROOT)]
    for path in [html / "index.html", *(page_of(html, path) for path in everything)]:
        page.goto(path.as_uri())
        assert page.locator(".math:not(:has(.katex-html))").all_text_contents() == [], path.name
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], path.name


def bad_slides(page, path):
    """The slides that overflow or have tiny text: upright, and then after the screen has turned."""
    found = []
    page.set_viewport_size(PHONE)
    page.goto(path.as_uri())
    page.wait_for_selector("body.fitted")
    for screen, width in ((PHONE, 600), (PROJECTOR, 1280)):
        page.set_viewport_size(screen)
        page.wait_for_function(f"Reveal.getConfig().width === {width}")
        measured = page.evaluate(MEASURE)
        assert len(measured) > 10
        found += [(path.name, width, *each) for each in measured if each[1] < 16 or each[2]]
    return found


@pytest.mark.slow
def test_no_slide_overflows(html, page):
    decks = [slides.deck_of(page_of(html, path)) for path in handout.lessons()]
    assert [slide for path in decks for slide in bad_slides(page, path)] == []
