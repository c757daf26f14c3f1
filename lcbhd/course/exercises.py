"""Checking a student's function."""

import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from copy import deepcopy
from typing import Any

import numpy as np

from lcbhd.course.shortcuts import watch


class WrongAnswer(AssertionError):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback through the checker."""
        return [f"Not yet. {self}"]


class _Tee:
    """A stream that remembers whether anything was printed to it."""

    def __init__(self, stream: Any) -> None:
        self.stream, self.used = stream, False

    def write(self, text: str) -> int:
        self.used = True
        return self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def check(
    function: Callable[..., Any],
    cases: Iterable[tuple[Any, ...]],
    hint: str,
    tolerance: float = 1e-4,
    without: Iterable[str] = (),
) -> None:
    """Raise, with the failing input and the hint, unless `function(*arguments)` is as expected.

    `cases` are (arguments, expected). Numbers, arrays and tensors must agree in shape, and in
    value to within `tolerance` (absolute plus relative); tuples are compared part by part.
    A case may have a third item, {message: the result of a common mistake}. If the function
    gives that result, the message replaces the hint.

    `without` names what the function may not call, even through a helper: "autograd", "fft",
    "lcbhd", or any module or function, such as "torchvision.ops" or "torch.cumsum".
    """
    passed, name = 0, getattr(function, "__name__", type(function).__name__)
    for arguments, expected, *extra in cases:
        call = f"{name}({', '.join(map(_short, arguments))})"
        copies, printed = deepcopy(arguments), _Tee(sys.stdout)
        with watch(without, copies) as shortcuts, redirect_stdout(printed):
            try:
                result = function(*copies)
            except NotImplementedError:
                raise WrongAnswer(
                    f"{name} is still blank.\nThe input was {call}\nHint: {hint}"
                ) from None
            except Exception as error:
                if not shortcuts:
                    error.add_note(f"The input was {call}\nHint: {hint}")
                    raise
        if shortcuts:
            raise WrongAnswer(f"{call}\n{shortcuts[0]}\nHint: {hint}")
        if not _agree(result, expected, tolerance):
            mistakes = extra[0].items() if extra else ()
            known = [text for text, value in mistakes if _agree(result, value, tolerance)]
            lines = [call, f"  gave     {_short(result)}", f"  expected {_short(expected)}"]
            if not known:
                lines.append(_diagnose(result, expected, tolerance, printed.used))
            lines.append(f"Hint: {known[0] if known else hint}")
            raise WrongAnswer("\n".join(filter(None, lines)))
        passed += 1
    if not passed:
        raise ValueError("check needs at least one case")
    print(f"✓ {name} passes {passed} case{'s' * (passed > 1)}.")


def _diagnose(result: Any, expected: Any, tolerance: float, printed: bool) -> str:
    """A sentence on how a wrong result differs from the right one, if it does so in a usual way."""
    if result is None and printed:
        return "The function printed something and returned None. Use `return`, not `print`."
    if result is None:
        return "The function returned None. Is a `return` missing?"
    if not isinstance(expected, tuple):
        return _difference("The result", result, expected, tolerance)
    if not isinstance(result, tuple | list) or len(result) != len(expected):
        return f"The function should return a tuple of {len(expected)} values."
    if _agree(result[::-1], expected, tolerance):
        return "The values are right, but in the reverse order."
    wrong = (i for i, part in enumerate(expected) if not _agree(result[i], part, tolerance))
    subject = f"Value {(first := next(wrong)) + 1} of {len(expected)}"
    difference = _difference(subject, result[first], expected[first], tolerance)
    return difference or f"{subject} is the first that is wrong."


def _difference(subject: str, result: Any, expected: Any, tolerance: float) -> str:
    try:
        got, want = _numbers(result), _numbers(expected)
    except (TypeError, ValueError, RuntimeError):
        return ""
    if got.ndim > 1 and _agree(got.swapaxes(-1, -2), want, tolerance):
        return f"{subject} is transposed: its last two axes are swapped."
    if got.shape != want.shape:
        return f"{subject} has the shape {got.shape}, and should have the shape {want.shape}."
    if not np.isfinite(want).all():
        return ""
    if not np.isfinite(got).all():
        return f"{subject} has nan or inf in it. Look for 0 / 0, log(0) or an overflow."
    if _agree(-got, want, tolerance):
        return f"{subject} has the opposite sign."
    if len(np.unique(want[abs(want) > tolerance])) > 1:  # one number is a multiple of any other
        factor = np.vdot(want, got).real / np.vdot(want, want).real
        if factor and _agree(got / factor, want, tolerance):
            return f"{subject} is {factor:.4g} times what it should be. Look for a constant factor."
    return ""


def _agree(result: Any, expected: Any, tolerance: float) -> bool:
    if isinstance(expected, tuple):
        return (
            isinstance(result, tuple | list)
            and len(result) == len(expected)
            and all(_agree(r, e, tolerance) for r, e in zip(result, expected, strict=True))
        )
    if expected is None or isinstance(expected, str):
        return isinstance(result, type(expected)) and result == expected
    try:
        got, want = (_numbers(value) for value in (result, expected))
    except (TypeError, ValueError, RuntimeError):
        return False
    return got.shape == want.shape and np.allclose(got, want, rtol=tolerance, atol=tolerance)


def _numbers(value: Any) -> np.ndarray:
    if value is None or isinstance(value, str):  # numpy would read "3" as a number
        raise TypeError
    if isinstance(value, list | tuple):  # perhaps of tensors that carry gradients
        return np.array([_numbers(part) for part in value])
    return np.array(value.tolist() if hasattr(value, "tolist") else value, dtype=complex)


def _short(value: Any) -> str:
    text = getattr(value, "__name__", None) or " ".join(repr(value).split())
    shape = f" (shape {tuple(value.shape)})" if hasattr(value, "shape") else ""
    return text if len(text) <= 240 else f"{text[:200]} …{shape}"
