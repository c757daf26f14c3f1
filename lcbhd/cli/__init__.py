"""The command line: parse, run one command, and turn a user's mistake into a short message."""

import io
import sys
from collections.abc import Sequence

import lcbhd
from lcbhd.cli.commands import plain
from lcbhd.cli.parser import parse
from lcbhd.runtime.errors import INSTALL_ALL, UserError


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe has no Δ, nor every class's name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = parse(sys.argv[1:] if arguments is None else arguments)
        for file in [*options.pop("first_plugins"), *options.pop("plugins")]:
            lcbhd.load_plugin(file)
        return options.pop("function")(**options) or 0
    except (UserError, OSError) as error:
        print(plain(f"lcbhd: {error}"), file=sys.stderr)
    except ModuleNotFoundError as error:
        print(f"lcbhd: {error.name} is not installed. To add it, {INSTALL_ALL}.", file=sys.stderr)
    except KeyboardInterrupt:
        print("\nlcbhd: stopped. To go on, repeat it; train needs --resume.", file=sys.stderr)
        return 130
    return 1
