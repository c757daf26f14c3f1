"""Settings are frozen pydantic dataclasses. This changes them by name, from values or from text."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationError, ValidationInfo

from lcbhd.runtime.errors import UserError, require_choice

_KINDS = {"bool": "true or false", "int": "a whole number", "float": "a number"}


def within(low: float, high: float) -> AfterValidator:
    """A field's range, as in `Annotated[int, within(1, 16)]`. A refusal names both ends."""

    def check(value: float, about: ValidationInfo) -> float:
        if not low <= value <= high:
            raise UserError(f"{about.field_name} must be from {low} to {high}; got {value}.")
        return value

    return AfterValidator(check)


Fraction = Annotated[float, within(0, 1)]
Count = Annotated[int, within(0, 1_000_000)]
Gain = Annotated[float, within(0, 1_000_000)]


def updated[Settings: Any](settings: Settings, changes: Mapping[str, Any], what: str) -> Settings:
    """A copy with `changes`. A value from Python is read as if it had been typed."""
    for key in changes:
        require_choice(what, key, asdict(settings))
    try:
        return replace(settings, **{key: str(v).strip().lower() for key, v in changes.items()})
    except ValidationError as errors:
        first = errors.errors()[0]
        if first["type"] == "value_error":
            raise first["ctx"]["error"] from None
        key, kind = str(first["loc"][0]), first["type"].partition("_")[0]
        raise UserError(f"{key} must be {_KINDS[kind]}; got {changes[key]!r}.") from None
