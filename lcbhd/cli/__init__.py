"""The command line."""

from lcbhd.cli.commands import main

__all__ = ["main"]
