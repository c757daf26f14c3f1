"""XML label files."""

from collections.abc import Callable
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, fromstring
from xml.parsers import expat

from lcbhd.data.problems import Place
from lcbhd.data.readers.folders import opening
from lcbhd.runtime.errors import UserError


def is_cvat(file: Path) -> bool:
    """CVAT's root is <annotations>, where Pascal VOC's is <annotation>."""
    return "<annotations>" in opening(file)


def parse(file: Path) -> tuple[Element, Callable[[Element], Place]]:
    """The root, and a function that finds an element's line, which ElementTree does not keep."""
    content = file.read_bytes().lstrip()
    try:
        root = fromstring(content)
    except (ParseError, LookupError, ValueError) as error:
        raise UserError(f"{file} is not XML in UTF-8: {error}.") from None
    lines: dict[Element, int] = {}

    def place(element: Element) -> Place:
        if not lines:
            parser, elements = expat.ParserCreate(), root.iter()
            above = file.read_bytes().removesuffix(content).count(b"\n")
            parser.StartElementHandler = lambda *_: lines.update(
                {next(elements): parser.CurrentLineNumber + above}
            )
            parser.Parse(content, True)
        return Place(file, lines[element])

    return root, place
