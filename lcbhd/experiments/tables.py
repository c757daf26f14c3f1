"""The table that `reproduce` and `compare` return, and the files that it is saved as."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from lcbhd.experiments import formats
from lcbhd.experiments.design import Experiment
from lcbhd.experiments.sections import Results, sections_of
from lcbhd.experiments.store import Record
from lcbhd.files import write_atomically
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError


class Table(Results):
    """Prints as Markdown, and shows itself in a notebook."""

    @classmethod
    def of(
        cls,
        name: str,
        scale: str,
        experiment: Experiment,
        records: Mapping[str, Record],
        out: str | Path | None,
    ) -> Self:
        folder = None if out is None else Path(out).expanduser()
        return cls(name, scale, experiment, sections_of(name, scale, experiment, records), folder)

    def __repr__(self) -> str:
        return formats.markdown(self)

    _repr_markdown_ = __repr__

    def figure(self) -> Any:
        """A matplotlib Figure of every seed, beside the paper's values if there are any."""
        from lcbhd.experiments.figures import draw  # matplotlib takes half a second to load

        return draw(self)

    def weights(self, row: str, seed: int = 0) -> Path:
        """The weights file of one of your own runs in this table."""
        runs = (run for section in self.sections for run in section.runs.get(row, ()))
        for run in (run for run in runs if run["seed"] == seed):
            if (
                self.out
                and (file := self.out / "runs" / run["id"] / "weights.safetensors").exists()
            ):
                return file
        raise UserError(f"You have not trained a row {row!r} of this table with seed {seed}.")

    def save(self, folder: Path) -> None:
        stem = "-".join(
            filter(None, [self.name, self.scale, "changed" * bool(self.experiment.changes)])
        )
        texts = {"md": formats.markdown, "csv": formats.as_csv, "tex": formats.latex}
        folder.mkdir(parents=True, exist_ok=True)
        for suffix, write in texts.items():
            write_atomically(folder / f"{stem}.{suffix}", write(self).encode())
        figure = self.figure()
        for suffix in ("png", "pdf"):
            figure.savefig(buffer := io.BytesIO(), format=suffix, dpi=150)
            write_atomically(folder / f"{stem}.{suffix}", buffer.getbuffer())
        progress.note(f"Wrote {folder / stem}.md, .csv, .tex, .png and .pdf")
