"""The papers' tables as experiments: declare, run, store, and redraw. Nothing here loads torch."""

from lcbhd.experiments.catalogue import EXPERIMENTS
from lcbhd.experiments.comparison import Difference, difference
from lcbhd.experiments.reproduction import (
    commands,
    overview,
    reproduce,
    stored_runs,
    table,
    tables_of,
)

__all__ = [
    "EXPERIMENTS",
    "Difference",
    "commands",
    "difference",
    "overview",
    "reproduce",
    "stored_runs",
    "table",
    "tables_of",
]
