"""A checksum of a user's code, so that an older version's results are not reused."""

import ast
import dis
import hashlib
import inspect
import textwrap
from collections.abc import Hashable, Iterator
from dataclasses import is_dataclass
from functools import partial
from numbers import Number
from types import CodeType
from typing import Any

_INSTALLED = ("site-packages", "dist-packages")


def code_checksum(thing: object, mutable: bool) -> str:
    """The same in a notebook and in a file, and whatever the comments and the layout are.

    It covers the user's own functions, classes and plain values that `thing` refers to by name.
    Lists, dictionaries and arrays count only if `mutable`: the code may keep a log in one.
    """
    return hashlib.sha256("\n".join(_texts(thing, mutable, set())).encode()).hexdigest()[:8]


def _texts(thing: Any, mutable: bool, seen: set[int]) -> Iterator[str]:
    if thing is None or isinstance(thing, str | Number):
        yield str(thing)
        return
    if id(thing) in seen or not (mutable or isinstance(thing, Hashable) and not _is_array(thing)):
        return
    seen.add(id(thing))
    inner: list[Any] = []
    if isinstance(thing, dict):
        inner = [*thing, *thing.values()]
    elif isinstance(thing, list | tuple):
        inner = [*thing]
    elif isinstance(thing, partial):
        inner = [thing.func, thing.args, thing.keywords]
    elif inspect.ismodule(thing):
        return
    elif inspect.isclass(thing):
        members = [
            member for member in map(_bare, vars(thing).values()) if inspect.isfunction(member)
        ]
        yield thing.__qualname__
        if any(_is_own(member) for member in members):
            plain = {k: v for k, v in vars(thing).items() if not k.startswith("__")}
            inner = [*thing.__bases__, *members, *plain.values()]
    elif hasattr(thing, "__wrapped__"):  # decorated, or a static method
        inner = [thing.__wrapped__]
    elif inspect.isfunction(thing) and _is_own(thing):
        yield _source(thing)
        cells = zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True)
        scope = thing.__globals__ | {name: cell.cell_contents for name, cell in cells}
        names = sorted(_names(thing.__code__) & scope.keys())
        inner = [thing.__defaults__, thing.__kwdefaults__, *map(scope.get, names)]
    elif inspect.isroutine(thing):
        yield thing.__name__
        inner = [thing.__func__, thing.__self__] if inspect.ismethod(thing) else []
    elif _is_array(thing):
        yield repr(thing.tolist())
    elif callable(thing) or is_dataclass(thing):  # a loss that is a module, or a user's settings
        public = {k: v for k, v in getattr(thing, "__dict__", {}).items() if k[0] != "_"}
        inner = [type(thing), *public.values()]
    for each in inner:
        yield from _texts(each, mutable, seen)


def _bare(member: object) -> object:
    """The function in a property, a class method or a static method."""
    if isinstance(member, property):
        return member.fget
    return member.__func__ if isinstance(member, staticmethod | classmethod) else member


def _is_array(thing: object) -> bool:
    return hasattr(type(thing), "tolist") and getattr(thing, "ndim", 0) > 0


def _is_own(function: Any) -> bool:
    ours = (function.__module__ or "").partition(".")[0] == "lcbhd"
    return not ours and not any(place in function.__code__.co_filename for place in _INSTALLED)


def _source(function: Any) -> str:
    try:
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function))))
    except (OSError, SyntaxError):  # typed at a prompt, or a lambda in the middle of a statement
        plain = [(c.co_code, c.co_names, c.co_consts) for c in _nested(function.__code__)]
        return repr([(*p[:2], [c for c in p[2] if not isinstance(c, CodeType)]) for p in plain])


def _nested(code: CodeType) -> list[CodeType]:
    return [code, *(n for c in code.co_consts if isinstance(c, CodeType) for n in _nested(c))]


def _names(code: CodeType) -> set[str]:
    """The outer names that the code reads and never assigns, as it would a counter."""
    steps = [step for each in _nested(code) for step in dis.get_instructions(each)]
    read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF")}
    return read - {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
