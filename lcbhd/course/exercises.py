"""Checking a student's function."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

import numpy as np


class WrongAnswer(AssertionError):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback through the checker."""
        return [f"Not yet. {self}"]


def check(
    function: Callable[..., Any],
    cases: Iterable[tuple[tuple[Any, ...], Any]],
    hint: str,
    tolerance: float = 1e-4,
) -> None:
    """Raise, with the failing input and the hint, unless `function(*arguments)` is as expected.

    `cases` are (arguments, expected). Numbers, arrays and tensors must agree in shape, and in
    value to within `tolerance` (absolute plus relative); tuples are compared part by part.
    """
    passed = 0
    for arguments, expected in cases:
        call = f"{function.__name__}({', '.join(map(_short, arguments))})"
        try:
            result = function(*deepcopy(arguments))
        except NotImplementedError:
            raise WrongAnswer(
                f"{function.__name__} is still blank.\nThe input was {call}\nHint: {hint}"
            ) from None
        except Exception as error:
            error.add_note(f"The input was {call}\nHint: {hint}")
            raise
        if not _agree(result, expected, tolerance):
            raise WrongAnswer(
                f"{call}\n  gave     {_short(result)}\n  expected {_short(expected)}\nHint: {hint}"
            )
        passed += 1
    if not passed:
        raise ValueError("check needs at least one case")
    print(f"✓ {function.__name__} passes {passed} case{'s' * (passed > 1)}.")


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
