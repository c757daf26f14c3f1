"""Run lessons top to bottom, and time them and their widgets. `--save` stores their outputs."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbconvert.preprocessors import CoalesceStreamsPreprocessor

from lcbhd.course.saving import keep_still_images, strip_real_images

TIME_WIDGETS = """
import timeit as _timeit
from lcbhd.course.widgets import SHOWN as _shown
for _widget in _shown:
    _slowest = max(
        min(_timeit.repeat(lambda: _widget.render(**{_name: _value}), number=1, repeat=3))
        for _name, _values in _widget.ends().items() for _value in _values
    )
    print(f"  widget {_widget.draw.__name__}: {_slowest * 1e3:.0f} ms at its slowest end")
"""


def run(path: Path, save: bool, whole: Path | None) -> None:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(notebook, record_timing=False, store_widget_state=False)
        started = time.perf_counter()
        with client.setup_kernel(cwd=folder):
            client.execute(cleanup_kc=False)
            print(f"{path.name}: {time.perf_counter() - started:.0f} s")
            notebook.cells.append(nbformat.v4.new_code_cell(TIME_WIDGETS))
            client.execute_cell(notebook.cells[-1], len(notebook.cells) - 1)
    print(*(output.get("text", "") for output in notebook.cells.pop().outputs), sep="", end="")
    CoalesceStreamsPreprocessor().preprocess(notebook, {})
    keep_still_images({"type": "notebook", "content": notebook})
    if whole:
        whole.mkdir(parents=True, exist_ok=True)
        nbformat.write(notebook, whole / path.name)
    if save:
        strip_real_images(notebook)
        nbformat.write(notebook, path)
        print(f"  saved, {path.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="+", type=Path)
    parser.add_argument("--save", action="store_true")
    parser.add_argument("--whole", type=Path, help="a folder for copies with real images in them")
    options = parser.parse_args()
    if options.save:
        os.environ.pop("LCBHD_QUICK", None)
    for path in options.notebooks:
        run(path, options.save, options.whole)
