"""Mistakes that the user can mend."""

from collections.abc import Collection

INSTALL_ALL = 'run  pip install ".[all]"  in the project\'s folder'
DIVERGED = "Training has diverged. Train again with a lower learning rate: --set lr0=..."


class UserError(ValueError):
    """Names a cause and its fix. The command line prints it with no traceback."""


def require_choice(what: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise UserError(f"Unknown {what} {value!r}. Choose from: {', '.join(choices)}.")
