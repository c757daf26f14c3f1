"""A package whose names load on first use."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def attributes(package: str, homes: dict[str, str]) -> tuple[Callable[[str], Any], Callable]:
    """Its `__getattr__` and `__dir__`. `homes` has the submodule that defines each name."""

    def get(name: str) -> Any:
        if name in homes:
            return getattr(import_module(f"{package}.{homes[name]}"), name)
        if name.isidentifier() and not name.startswith("_") and find_spec(f"{package}.{name}"):
            return import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return get, lambda: sorted({*homes, *vars(import_module(package))})
