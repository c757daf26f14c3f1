"""Changing a dataclass of settings by name, from Python values or from typed text."""

from dataclasses import asdict, replace
from typing import Any, TypeVar

from lcbhd.runtime.errors import UserError, require_choice

Settings = TypeVar("Settings", bound=Any)
_TRUTH = dict.fromkeys(("true", "on", "yes", "1"), True) | dict.fromkeys(
    ("false", "off", "no", "0"), False
)
_KINDS = {bool: "true or false", int: "a whole number", float: "a number"}


def updated(settings: Settings, changes: dict[str, Any], what: str) -> Settings:
    """A copy with `changes`, each read as the type of the value it replaces."""
    current = asdict(settings)
    for key, value in changes.items():
        require_choice(what, key, current)
        kind, text = type(current[key]), str(value).strip().lower()
        try:
            current[key] = _TRUTH[text] if kind is bool else kind(text)
        except (KeyError, ValueError):
            raise UserError(f"{key} must be {_KINDS[kind]}; got {value!r}.") from None
    return replace(settings, **current)


def require_range(settings: object, **ranges: tuple[float, float]) -> None:
    for key, (low, high) in ranges.items():
        if not low <= (value := getattr(settings, key)) <= high:
            raise UserError(f"{key} must be from {low} to {high}; got {value}.")
