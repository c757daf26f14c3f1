"""Build the lessons, their slides, the assignments and the manual into a static site."""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

from lcbhd.course import handout
from lcbhd.runtime.errors import UserError

from . import notebooks, pages, slides

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
# What the site serves from each npm package, so that no reader needs a CDN.
SCRIPTS = {
    "katex": ["LICENSE", "dist/katex.min.css", "dist/katex.min.js", "dist/fonts/*.woff2"],
    "reveal.js": ["LICENSE", "dist/reveal.css", "dist/reveal.js"],
}


def install_scripts() -> None:
    def version(name: str) -> str | None:
        manifest = HERE / "node_modules" / name / "package.json"
        return json.loads(manifest.read_bytes())["version"] if manifest.exists() else None

    wanted = json.loads((HERE / "package.json").read_bytes())["dependencies"]
    if wanted == {name: version(name) for name in wanted}:
        return
    if not (npm := shutil.which("npm")):
        raise UserError("The first build needs npm, to fetch KaTeX and reveal.js. Install Node.js.")
    options = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
    if subprocess.run([npm, "install", *options], cwd=HERE).returncode:
        raise UserError("npm could not fetch KaTeX and reveal.js. The first build needs a network.")


def copy_scripts(static: Path) -> None:
    modules = HERE / "node_modules"
    for name, patterns in SCRIPTS.items():
        for path in (path for pattern in patterns for path in (modules / name).glob(pattern)):
            copy = static / path.relative_to(modules)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)


def build(out: Path, executed: Path | None) -> None:
    """Write `out`/html. Without `executed`, the folder of executed copies, no lesson is run."""
    install_scripts()
    source, html = out / "source", out / "html"
    for folder in (source, html):
        if folder.exists() and not (out / ".lcbhd-site").exists():
            raise UserError(f"{folder} is not from an earlier build. Give another --out.")
        shutil.rmtree(folder, ignore_errors=True)
    out.mkdir(parents=True, exist_ok=True)
    (out / ".lcbhd-site").touch()

    lessons, assignments = handout.lessons(), handout.assignments()
    copies = {path: notebooks.for_readers(path, executed) for path in lessons + assignments}
    for path in lessons:
        notebooks.add_banner(copies[path], slides.deck_of(path).name)
    parts = {"Lessons": lessons, "Assignments": assignments, "Manual": pages.manual(ROOT)}
    pages.Stage(ROOT, source, parts).write(copies)

    strict = ["--fail-on-warning", "--quiet", "--conf-dir", HERE, "--doctree-dir", source / ".tree"]
    if subprocess.run([sys.executable, "-m", "sphinx", *strict, source, html]).returncode:
        raise UserError("Sphinx found the faults above. Mend them in the repository's own files.")
    copy_scripts(html / "_static")
    for path in lessons:
        slides.write_deck(html / path.relative_to(ROOT).with_suffix(".html"))
    print(f"Open {html / 'index.html'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m docs.book", description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "site", help="default: site")
    images = parser.add_mutually_exclusive_group()
    images.add_argument("--executed", type=Path, help="the executed lessons; default: OUT/executed")
    images.add_argument("--no-real-images", action="store_true", help="run no lesson")
    options = parser.parse_args()
    executed = None if options.no_real_images else options.executed or options.out / "executed"
    try:
        build(options.out.resolve(), executed)
    except UserError as error:
        sys.exit(str(error))
