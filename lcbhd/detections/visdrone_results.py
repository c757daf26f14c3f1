"""VisDrone's result files: one for each image, with a line for each detection."""

from pathlib import Path

import numpy as np

from lcbhd.data import Dataset, Sample
from lcbhd.data.images import find_files
from lcbhd.data.readers.labels import number_table
from lcbhd.detections import numbering
from lcbhd.detections.detections import Detections
from lcbhd.detections.image_index import ImageIndex, no_image
from lcbhd.files import read_text
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError

FORM = "left,top,width,height,score,category,truncation,occlusion"


def read(path: Path, dataset: Dataset, index: ImageIndex) -> dict[Sample, Detections]:
    """Rows keep their order, since the toolkit's cap goes by it."""
    ids, found = np.array(dataset.class_ids), {}
    for file in find_files(path, (".txt",)) if path.is_dir() else [path]:
        if len(matches := index.get(file.stem, [])) != 1:
            raise UserError(f"{file}: {no_image(dataset, file.stem, matches)}")
        if matches[0] in found:
            raise UserError(f"{file} is a second result file for its image. Give one folder.")
        table, where = number_table(file, read_text(file), FORM, 8)
        known = table[:, [5]] == ids
        # A label file's ignored regions and "others", so that ground truth can be given as results.
        unscored = (table[:, 4] == 0) & np.isin(table[:, 5], (0, 11)) & ~known.any(1)
        for row in np.flatnonzero(~known.any(1) & ~unscored).tolist():
            raise UserError(f"{where(row)}: {numbering.no_class(dataset, f'{table[row, 5]:g}')}")
        for row in np.flatnonzero((table[:, 2:4] < 0).any(1)).tolist():
            raise UserError(f"{where(row)}: a negative width or height. Expected {FORM}.")
        found[matches[0]] = Detections.from_table(np.c_[table[:, :5], known.argmax(1)][~unscored])
    numbering.require_fit(path, dataset, dataset.class_ids, found)
    if unsorted := sum((np.diff(each.scores) > 0).any() for each in found.values()):
        progress.note(
            f"{unsorted} of the files in {path} are not in order of score. "
            "The visdrone protocol's caps keep the first rows, not the best."
        )
    return found
