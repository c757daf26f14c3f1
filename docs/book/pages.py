"""The folder that Sphinx reads. It mirrors the repository, so relative links keep their meaning."""

import os
import re
import shutil
from pathlib import Path

import nbformat
from nbformat import NotebookNode

# Code comes first, so that what looks like a link inside it is passed over.
LINK = re.compile(
    r"(?P<ticks>`+)(?s:.+?)(?P=ticks)"
    r"|\[(?P<label>(?:[^][]|\[[^][]*\])*)\]\((?P<target>[^\s()#:]+)(?P<anchor>#[^\s()]*)?\)"
    r'|<img [^>]*?src="(?P<image>[^":]+)"'
)
LANGUAGES = {".py": "python", ".toml": "toml", ".yml": "yaml", ".html": "html", "": "text"}
UNLISTED = "---\norphan: true\nnosearch: true\n---\n\n"


def manual(root: Path) -> list[Path]:
    """The manual's pages, in the order of the README's last mention of each: its table."""
    readme = (root / "README.md").read_text(encoding="utf-8")
    found = [*sorted(root.glob("docs/*.md")), root / "data/README.md", root / "CHANGELOG.md"]

    def place(page: Path) -> int:
        position = readme.rfind(f"({page.relative_to(root).as_posix()})")
        return position if position >= 0 else len(readme)

    return sorted(found, key=place)


class Stage:
    """Writes the pages of `parts`, the README as the home page, and all that they link to."""

    def __init__(self, root: Path, folder: Path, parts: dict[str, list[Path]]) -> None:
        self.root, self.folder, self.parts = root, folder, parts
        self.places = {path: path for paths in parts.values() for path in paths}
        self.places[root / "README.md"] = root / "index.md"

    def write(self, notebooks: dict[Path, NotebookNode]) -> None:
        for path, place in list(self.places.items()):
            if path.suffix == ".ipynb":
                for cell in notebooks[path].cells:
                    if cell.cell_type == "markdown":
                        cell.source = self._relink(cell.source, path.parent)
                text = nbformat.writes(notebooks[path])
            else:
                text = self._relink(path.read_text(encoding="utf-8"), path.parent)
            if place == self.root / "index.md":
                text += self._navigation()
            self._staged(place).write_text(text, encoding="utf-8")

    def _navigation(self) -> str:
        text = ""
        for caption, paths in self.parts.items():
            if names := "\n".join(path.relative_to(self.root).as_posix() for path in paths):
                text += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{names}\n```\n"
        return text

    def _relink(self, text: str, folder: Path) -> str:
        def replace(link: re.Match[str]) -> str:
            if not (target := link["target"] or link["image"]):
                return link[0]
            path = Path(os.path.normpath(folder / target))
            if not (path.exists() and path.is_relative_to(self.root)):
                return link[0]  # Sphinx reports it
            if path not in self.places and self._may_hold_answers(path):
                return link["label"] or ""
            if path not in self.places:
                self._publish(path)
            if link["image"]:
                return link[0]
            place = self.places[path]
            anchor = (link["anchor"] or "") if path.suffix in (".md", ".ipynb") else ""
            address = place.relative_to(folder, walk_up=True).as_posix()
            return f"[{self._relink(link['label'], folder)}]({address}{anchor})"

        return LINK.sub(replace, text)

    def _may_hold_answers(self, path: Path) -> bool:
        return path.suffix == ".ipynb" or path.is_relative_to(self.root / "tests")

    def _publish(self, path: Path) -> None:
        """A folder becomes a list, and source code a page. Any other file is copied."""
        if path == self.root:
            self.places[path] = self.root / "index.md"
            return
        if path.is_dir():
            self.places[path] = path / "index.md"
            names = sorted(each.name for each in path.glob("[!.]*") if each.is_file())
            body = self._relink("\n".join(f"- [`{name}`]({name})" for name in names), path)
        elif path.suffix in (*LANGUAGES, ".md"):
            self.places[path] = path.with_name(f"{path.name}.md")
            language = LANGUAGES.get(path.suffix, "text")
            body = f"``````{language}\n{path.read_text(encoding='utf-8')}\n``````"
        else:
            self.places[path] = path
            shutil.copyfile(path, self._staged(path))
            return
        page = f"{UNLISTED}# `{path.relative_to(self.root).as_posix()}`\n\n{body}\n"
        self._staged(self.places[path]).write_text(page, encoding="utf-8")

    def _staged(self, place: Path) -> Path:
        path = self.folder / place.relative_to(self.root)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
