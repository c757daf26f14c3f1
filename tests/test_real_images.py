"""No committed notebook holds a rendering of a dataset's image."""

import ast

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from lcbhd import files
from lcbhd.course.saving import CHART, NOT_STORED, shows_real_images, strip_real_images

NOTEBOOKS = sorted(files.shipped("notebooks").glob("**/[!.]*.ipynb"))
NOTEBOOKS = [path for path in NOTEBOOKS if ".ipynb_checkpoints" not in path.parts]


def test_stripping_takes_figures_and_pages_and_leaves_text_and_charts():
    def cell(source, **metadata):
        figure, page = {"image/png": "AAAA", "text/plain": "A figure"}, {"text/html": "<img>"}
        outputs = [new_output("stream", text="3 people")]
        outputs += [new_output("display_data", data) for data in (figure, page)]
        return new_code_cell(source, outputs=outputs, metadata=metadata)

    real = "if real := course.hit_uav(): draw(real)"
    notebook = new_notebook(cells=[cell(real), cell(real, tags=[CHART]), cell("draw(scene)")])
    strip_real_images(notebook)
    text, *others = notebook.cells[0].outputs
    assert (
        text.text == "3 people" and [o.data for o in others] == [{"text/markdown": NOT_STORED}] * 2
    )
    assert all("image/png" in kept.outputs[1].data for kept in notebook.cells[1:])


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_real_images_are_stripped_and_no_other_cell_can_draw_them(path):
    for cell in nbformat.read(path, as_version=4).cells:
        if shows_real_images(cell):
            kinds = {kind for output in cell.outputs for kind in output.get("data", {})}
            assert kinds <= {"text/plain", "text/markdown"}
        elif cell.cell_type == "code" and "course.hit_uav()" not in cell.source:
            assert "real" not in {getattr(n, "id", "") for n in ast.walk(ast.parse(cell.source))}
