"""A lesson's slide deck, cut from its built page. The notebook needs no slide metadata."""

import copy
import html
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

from bs4 import BeautifulSoup, Tag

# Sizes are in lines of a slide's text. They decide where to cut, and static/slides.js then fits.
ROOM = 12
LINE = 80  # characters
FIGURE = 7
LEFT_OUT = ("Exercises", "Further reading")
LABELS = {"Question.": "question", "Predict.": "predict", "Notice.": "notice"}
ASIDES = ("Before you start.", "Time.")
PROGRESS_BAR = re.compile(r"\d+%\|")


@dataclass
class Slide:
    kind: str  # title, text, predict, result, notice, or explained: a result with its Notice
    headings: tuple[str, ...]
    anchor: str
    blocks: list[Tag] = field(default_factory=list)


def deck_of(page: Path) -> Path:
    return page.with_suffix(".slides.html")


def write_deck(page: Path) -> None:
    lesson = BeautifulSoup(page.read_text(encoding="utf-8"), "html.parser").select_one("article")
    for extra in lesson.select(".headerlink, .banner"):
        extra.decompose()
    template = Template(Path(__file__).with_name("deck.html").read_text(encoding="utf-8"))
    slides = "\n".join(_markup(slide, page.name) for slide in cut(lesson.section))
    text = template.substitute(title=html.escape(lesson.h1.text), slides=slides)
    deck_of(page).write_text(text, encoding="utf-8")


def cut(section: Tag, above: tuple[str, ...] = ()) -> list[Slide]:
    """The slides of a section, and of the sections inside it."""
    heading, *blocks = (
        tag for tag in section.find_all(recursive=False) if tag.name not in ("section", "span")
    )
    if heading.text in LEFT_OUT:
        return []
    headings = (*above, heading.decode_contents())
    slides = [] if above else [Slide("title", headings, section["id"])]
    for kind, group in _groups(blocks, whole=heading.text == "Takeaways"):
        if not (slides and _join(slides[-1], kind, group)):
            before = slides[-1].blocks[:1] if slides else []
            if kind == "notice" and before and before[0].name == "img":
                kind, group = "explained", [*before, *group]  # a long Notice repeats its figure
            slides.append(Slide(kind, headings, section["id"], group))
    for inner in section.find_all("section", recursive=False):
        slides += cut(inner, headings)
    return slides


def _join(slide: Slide, kind: str, group: list[Tag]) -> bool:
    """Put the group on this slide, if it belongs there and there is room."""
    size = sum(map(_size, [*slide.blocks, *group]))
    match slide.kind, kind:
        case "title", "question":
            pass
        case "result", "notice" if size <= 1.4 * ROOM:  # worth a smaller text
            slide.kind = "explained"
        case "result", "result" if group[0].name == "table" and slide.blocks[-1].name == "p":
            pass  # a table's title
        case "text", "predict" if size <= ROOM:
            slide.kind = kind
        case _ if slide.kind != kind or size > ROOM or group[0].name == "img":
            return False
    slide.blocks += group
    return True


def _groups(blocks: list[Tag], whole: bool) -> Iterator[tuple[str, list[Tag]]]:
    """What is shown of these blocks, in groups that stay on one slide."""
    kinds = [_kind(block) for block in blocks]
    before = None
    lead: list[Tag] = []
    for index, (block, kind) in enumerate(zip(blocks, kinds, strict=True)):
        later = kinds[index + 1 :]
        following = later[0] if later else None
        if kind == "cell":
            noticed = next((each for each in later if each != "cell"), None) == "notice"
            yield from (("result", [piece]) for piece in _results(block, noticed))
        elif kind in LABELS.values():
            block["class"] = [kind]
            yield kind, [block]
        elif kind == "display" and before == "notice" and block.name in ("ul", "ol"):
            block["class"] = ["notice"]
            yield from (("notice", [piece]) for piece in _pieces(block, 0.7 * ROOM))
        elif kind == "display":
            # A formula, a list or a table stays with the sentence that introduces it.
            for piece in _pieces(block, max(ROOM - sum(map(_size, lead)), ROOM / 2)):
                yield "predict" if before == "predict" else "text", [*lead, piece]
                lead = []
        elif kind == "prose" and following == "display":
            lead = [block]
        elif kind == "prose":
            opens_or_defines = index == 0 or block.strong
            # "where x is ...": the end of a sentence that a formula interrupted.
            continues = before == "display" and block.text[:1].islower()
            sets_up = following == "predict" or (following == "cell" and blocks[index + 1].img)
            if whole or opens_or_defines or continues or sets_up:
                yield "text", [block]
        before = kind


def _kind(block: Tag) -> str:
    if "cell" in block.get("class", []):
        return "cell"
    if block.name != "p":
        return "display"
    label = block.strong.text if block.strong and block.text.startswith(block.strong.text) else ""
    return "aside" if label in ASIDES else LABELS.get(label, "prose")


def _results(cell: Tag, noticed: bool) -> Iterator[Tag]:
    """A cell's figures, and then the text and tables that a Notice reads. Never its code."""
    for image in cell.select(".cell_output img"):
        yield _tag("img", src=image["src"], alt=image.get("alt", ""))
    for output in cell.select(".cell_output > *") if noticed else ():
        if {"stream", "text_plain"} & set(output.get("class", [])):
            lines = [line.rstrip() for line in output.text.strip("\n").splitlines()]
            lines = [line for line in lines if line and not PROGRESS_BAR.search(line)]
            for batch in itertools.batched(lines, 14):
                yield _tag("pre", "\n".join(batch))
        elif output.table or (output.name == "p" and (output.strong or not cell.table)):
            # Beside a table, only its title is kept.
            yield from _pieces(output, ROOM)


def _pieces(block: Tag, room: float) -> Iterator[Tag]:
    """A list or a table that is too long, cut between its items. A table repeats its head."""
    block = block.table or block
    holder = block.tbody if block.name == "table" else block if block.name in ("ul", "ol") else None
    if holder is None or _size(block) <= 1.3 * room:  # a smaller text beats a lone last item
        yield block
        return
    items = [item.extract() for item in holder.find_all(recursive=False)]
    piece = None
    for number, item in enumerate(items, int(block.get("start", 1))):
        if piece is None or _size(piece) + _size(item) > room:
            if piece is not None:
                yield piece
            piece = copy.copy(block)
            if piece.name == "ol":
                piece["start"] = str(number)
        (piece.tbody or piece).append(item)
    if piece is not None:
        yield piece


def _size(block: Tag) -> float:
    if block.name == "img":
        return FIGURE
    if block.name == "div" and "math" in block.get("class", []):
        return 2.6 + block.text.count(r"\\")
    if block.name == "pre":
        return 0.7 * len(block.text.splitlines()) + 0.6
    if block.name in ("ul", "ol", "table"):
        return sum(map(_size, block.select(":scope > li, tr")))
    # TeX is about three times as long as the formula that it prints.
    length = len(block.text) - sum(len(tex.text) for tex in block.select(".math")) * 2 / 3
    return math.ceil(length / LINE) * (0.6 if block.name == "tr" else 1) + 0.4


def _tag(name: str, text: str | None = None, **attributes: str) -> Tag:
    return BeautifulSoup("", "html.parser").new_tag(name, attrs=attributes, string=text)


def _markup(slide: Slide, page: str) -> str:
    *above, heading = slide.headings
    trail = " › ".join(above) or "Read the lesson"
    blocks = list(map(str, slide.blocks))
    if slide.kind == "explained":  # the class looks at the result before it reads the Notice
        blocks[-1] = f'<div class="fragment">{blocks[-1]}</div>'
    return (
        f'<section class="{slide.kind}"><div class="frame">\n'
        f'<header><a href="{page}#{slide.anchor}">{trail}</a><h2>{heading}</h2></header>\n'
        f'<div class="content">{"".join(blocks)}</div>\n</div></section>'
    )
