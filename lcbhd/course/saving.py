"""What a saved lesson keeps of its outputs."""

from typing import Any

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
CHART = "chart-only"  # the tag of a cell that reads real images, and draws none of their pixels
NOT_STORED = "*Run this cell to see its figure. It shows real drone images, which are not stored.*"


def keep_still_images(model: dict[str, Any], **_: object) -> None:
    """Jupyter's `pre_save_hook`. A widget ends with its kernel, so its image takes its place."""
    cells = model["content"].get("cells", []) if model.get("type") == "notebook" else []
    for output in (output for cell in cells for output in cell.get("outputs", [])):
        if "image/png" in (data := output.get("data", {})):
            data.pop(WIDGET_VIEW, None)


def shows_real_images(cell: Any) -> bool:
    reads = cell.cell_type == "code" and "course.hit_uav()" in cell.source
    return reads and CHART not in cell.metadata.get("tags", [])


def strip_real_images(notebook: Any) -> None:
    """We do not redistribute a dataset's images. Printed text stays."""
    for cell in filter(shows_real_images, notebook.cells):
        for output in cell.outputs:
            if output.get("data", {}).keys() - {"text/plain", "text/markdown"}:
                output.update(data={"text/markdown": NOT_STORED}, metadata={})
