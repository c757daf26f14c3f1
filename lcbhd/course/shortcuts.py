"""Noticing that an answer calls what its exercise rules out, however deep in a helper."""

import inspect
import pkgutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from types import CodeType, FrameType
from typing import Any

GROUPS = {
    "autograd": [
        *(f"torch.autograd.{name}" for name in ("grad", "backward", "functional", "forward_ad")),
        *(f"torch.func.{name}" for name in ("grad", "vjp", "jvp", "jacrev", "jacfwd", "hessian")),
        "torch.Tensor.backward",
    ],
    "fft": ["torch.fft", "numpy.fft", "scipy.fft", "scipy.fftpack"],
}
EXEMPT = ("lcbhd.course.", "lcbhd.runtime.lazy.")  # the second is how `course.check` is looked up
NO_TRANSFORMS = ("fftfreq", "fftshift")  # these only list and reorder frequencies


@contextmanager
def watch(without: Iterable[str], given: Iterable[Any] = ()) -> Iterator[list[str]]:
    """A list that gains, for each ruled-out call inside the block, a sentence that says so.

    The `given` functions are the test's own, so neither they nor what they call is counted.
    """
    rules, found = _rules(without), list[str]()
    if not rules:
        yield found
        return
    given = [getattr(value, "forward", value) for value in given if callable(value)]
    trusted = {getattr(inspect.unwrap(value), "__code__", None) for value in given}
    trusted_names = {_name(getattr(value, "__self__", None) or value) for value in given}
    seen: dict[str, str | None] = {}

    def notice(name: str, frame: FrameType) -> None:
        if name not in seen:
            seen[name] = None if name in trusted_names else _complaint(name, rules)
        if (complaint := seen[name]) and not found and not _excused(frame, trusted):
            found.append(complaint)

    def on_call(code: CodeType, offset: int, function: Any, first: Any) -> None:
        notice(_name(function), sys._getframe(1))

    def on_start(code: CodeType, offset: int) -> None:  # also sees what C code calls, as `map` does
        frame = sys._getframe(1)
        notice(f"{frame.f_globals.get('__name__')}.{code.co_qualname}", frame)

    monitoring, events = sys.monitoring, sys.monitoring.events
    tool = next(number for number in (4, 3, 2, 1) if monitoring.get_tool(number) is None)
    monitoring.use_tool_id(tool, "lcbhd")
    monitoring.register_callback(tool, events.CALL, on_call)
    monitoring.register_callback(tool, events.PY_START, on_start)
    monitoring.set_events(tool, events.CALL | events.PY_START)
    try:
        yield found
    finally:
        monitoring.set_events(tool, 0)
        monitoring.free_tool_id(tool)


def _rules(without: Iterable[str]) -> dict[str, tuple[str, str]]:
    """By the name under which a call is seen: its public name, and the entry that rules it out."""
    rules = {}
    for entry in [without] if isinstance(without, str) else without:
        for public in GROUPS.get(entry, [entry]):
            rules[public] = public, entry
            if entry == "fft" and public not in sys.modules:
                continue  # its name is enough, and importing it is slow
            try:
                target = pkgutil.resolve_name(public)
            except (ImportError, AttributeError, ValueError):
                raise ValueError(
                    f"without takes {', '.join(GROUPS)}, or the name of a module or a function, "
                    f"such as lcbhd or torch.cumsum; got {entry!r}"
                ) from None
            if inspect.ismodule(target):  # its compiled functions go by other names
                members = vars(target).items()
                compiled = [(k, v) for k, v in members if inspect.isbuiltin(v) and k[0] != "_"]
                rules |= {_name(value): (f"{public}.{key}", entry) for key, value in compiled}
            else:
                rules[_name(target)] = public, entry
    return rules


def _name(function: Any) -> str:
    """The dotted name of anything callable. `x.cumsum` and `torch.cumsum` get the same."""
    while isinstance(function, partial):
        function = function.func
    if inspect.isbuiltin(function) or inspect.ismethoddescriptor(function):
        owner = getattr(function, "__objclass__", type(getattr(function, "__self__", None)))
        module = getattr(function, "__module__", None) or owner.__module__.partition(".")[0]
        return f"{module}.{getattr(function, '__name__', '')}"
    name = getattr(function, "__qualname__", type(function).__qualname__)
    return f"{getattr(function, '__module__', None)}.{name}"


def _complaint(name: str, rules: dict[str, tuple[str, str]]) -> str | None:
    for prefix, (public, entry) in rules.items():
        if f"{name}.".startswith(f"{prefix}.") and not name.startswith(EXEMPT):
            if entry == "fft" and any(word in name for word in NO_TRANSFORMS):
                return None
            called = public + name.removeprefix(prefix)
            return f"It calls {called}, but this exercise must be done without {entry}."
    return None


def _excused(frame: FrameType | None, trusted: set[Any]) -> bool:
    """Inside a function that the test supplied, or inside an import, which runs a module's code."""
    while frame and frame.f_globals.get("__name__") != "lcbhd.course.exercises":
        if frame.f_code in trusted or frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False
