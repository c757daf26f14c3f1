"""The papers' tables as experiments: declare, run, store, and redraw. Nothing here loads torch."""

from lcbhd.experiments.catalogue import EXPERIMENTS
from lcbhd.experiments.comparison import Difference, difference
from lcbhd.experiments.listing import overview, stored_runs
from lcbhd.experiments.planning import tables_of
from lcbhd.experiments.reproduction import commands, reproduce, table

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
