"""The exercise checker and the widgets that lessons share."""

import sys
from functools import partial
from importlib import import_module
from itertools import combinations

import ipywidgets
import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

from lcbhd import course
from lcbhd.course import diagrams, widgets
from lcbhd.files import printable


def returning(value):
    def answer(x):
        return value

    return answer


def test_every_public_name_loads():
    assert all(hasattr(course, name) for name in course.__all__)
    assert not hasattr(course, "nothing")


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (1.00001, 1),
        (float("inf"), float("inf")),
        (1j, 1j),
        (torch.ones(2, requires_grad=True) * 2, [2, 2]),
        ([torch.ones((), requires_grad=True)] * 2, [1, 1]),
        (np.eye(2), torch.eye(2)),
        ([1, torch.zeros(3)], (1, [0, 0, 0])),
        ([], []),
        ("zoh", "zoh"),
        (None, None),
    ],
)
def test_check_accepts(result, expected, capsys):
    course.check(returning(result), [((7,), expected)], "a hint")
    assert capsys.readouterr().out == "✓ answer passes 1 case.\n"


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (1.01, 1),
        (float("nan"), 1),
        (None, 0),
        ("3", 3),
        (1 + 1j, 1),
        (torch.ones(2, 1), [1, 1]),
        (1, [1, 1]),
        ((1,), (1, 2)),
        ([[1], [1, 2]], [1, 2]),
        (np.zeros(2), None),
        (object(), 1),
    ],
)
def test_check_rejects_with_the_input_and_the_hint(result, expected):
    with pytest.raises(AssertionError, match=r"(?s)answer\(7\).*gave.*expected.*Hint: a hint"):
        course.check(returning(result), [((7,), expected)], "a hint")


def test_a_crash_keeps_its_type_and_gains_the_input_and_the_hint():
    with pytest.raises(ZeroDivisionError, match=r"(?s)<lambda>\(0\).*a hint"):
        course.check(lambda x: 1 / x, [((1,), 1), ((0,), 1)], "a hint")


def test_an_answer_cannot_change_the_cases():
    x = torch.zeros(2)
    with pytest.raises(AssertionError):
        course.check(lambda x: x.add_(1), [((x,), x)], "a hint")


def test_check_needs_a_case_and_shortens_long_inputs():
    with pytest.raises(ValueError, match="at least one"):
        course.check(abs, [], "a hint")
    with pytest.raises(AssertionError, match=r"shape \(30, 30\)") as caught:
        course.check(returning(0), [((torch.eye(30),), 1)], "a hint")
    assert len(str(caught.value)) < 400


@pytest.mark.parametrize(
    ("result", "expected", "diagnosis"),
    [
        (None, 1, "Is a `return` missing"),
        ([[1, 3], [2, 4]], [[1, 2], [3, 4]], "transposed"),
        (torch.ones(2, 1), [1, 1], r"shape \(2, 1\), and should have the shape \(2,\)"),
        (-2, 2, "opposite sign"),
        ([0.5, 1, 0], [1, 2, 0], "0.5 times"),
        ([1, float("nan")], [1, 2], "nan or inf"),
        (1, (1, 2), "a tuple of 2"),
        ((2, 1), (1, 2), "reverse order"),
        ((1, -2), (1, 2), "Value 2 of 2 has the opposite sign"),
        ((1, 5), (1, 2), "Value 2 of 2 is the first"),
        (6, 2, "expected 2(?=\nHint)"),
        ([0, 0], [1, 2], r"expected \[1, 2\](?=\nHint)"),
    ],
)
def test_check_names_a_usual_mistake(result, expected, diagnosis):
    with pytest.raises(AssertionError, match=f"{diagnosis}.*\nHint: a hint"):
        course.check(returning(result), [((7,), expected)], "a hint")


def test_check_tells_printing_from_returning(capsys):
    with pytest.raises(AssertionError, match="not `print`"):
        course.check(lambda x: print(2 * x), [((7,), 14)], "a hint")
    assert capsys.readouterr().out == "14\n"


@pytest.mark.parametrize(("result", "hint"), [(49, "Squared"), (9, "Added"), (1, "a hint")])
def test_a_known_mistake_has_its_own_hint(result, hint):
    with pytest.raises(AssertionError, match=f"Hint: {hint}$"):
        course.check(returning(result), [((7,), 14, {"Squared": 49, "Added": 9})], "a hint")


class Doubling(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 2 * x)


GRADIENT = torch.func.grad(torch.sum)


@pytest.mark.parametrize(
    ("without", "called", "shortcut"),
    [
        ("autograd", "Tensor.backward", lambda x: x.requires_grad_().sum().backward()),
        ("autograd", "autograd.grad", lambda x: torch.autograd.grad(x.sum(), x)),  # which raises
        ("autograd", "func.grad", lambda x: torch.func.grad(torch.sum)(x)),
        ("autograd", "torch.", lambda x: GRADIENT(x)),
        ("autograd", "jvp", lambda x: torch.func.jvp(torch.sin, (x,), (x,))),
        ("autograd", "jacobian", lambda x: torch.autograd.functional.jacobian(torch.sin, x)),
        ("fft", "torch.fft.ifft2", lambda x: torch.fft.ifft2(x)),
        ("fft", "torch.fft.fft", partial(torch.fft.fft, dim=0)),
        ("fft", "numpy.fft", lambda x: list(map(np.fft.fft, x.numpy()))),
        ("fft", "scipy.fft", lambda x: import_module("scipy.fft").fft(x.numpy())),
        ("lcbhd", "lcbhd.files.printable", lambda x: printable("text")),
        ("torch.cumsum", "torch.cumsum", lambda x: x.cumsum(0)),
        ("torch.cumsum", "torch.cumsum", lambda x: torch.cumsum(x, 0)),
        ("torch.linalg", "torch.linalg.inv", lambda x: torch.linalg.inv(x)),
        ("numpy.cumsum", "numpy.cumsum", lambda x: np.cumsum(x.numpy())),
        ("torch.distributions", "Normal", lambda x: torch.distributions.Normal(x, 1)),
    ],
)
def test_a_shortcut_fails_even_in_a_helper(without, called, shortcut):
    def answer(x):
        shortcut(x)
        return 1

    message = rf"(?s)answer\(.*It calls \S*{called}.* without {without}\.\nHint: a hint"
    with pytest.raises(AssertionError, match=message):
        course.check(answer, [((torch.eye(2),), 1)], "a hint", without=(without,))
    assert not any(sys.monitoring.get_tool(number) == "lcbhd" for number in range(6))


def test_what_is_no_shortcut(tmp_path, monkeypatch, capsys):
    (tmp_path / "imported_late.py").write_text("import torch; torch.fft.fft(torch.ones(2))")
    monkeypatch.syspath_prepend(tmp_path)

    def answer(x, given):
        import_module("imported_late")
        assert course.COLOURS and given("text") == "text"
        with torch.no_grad():
            x = torch.fft.fftshift(x) + 0 * torch.fft.fftfreq(2)
        return torch.vmap(torch.abs)(Doubling.apply(x))

    cases = [((torch.ones(2), printable), [2, 2])]
    course.check(answer, cases, "a hint", without=("autograd", "fft", "lcbhd"))
    assert "passes" in capsys.readouterr().out
    with pytest.raises(AssertionError, match="without lcbhd"):
        course.check(printable, [(("a",), "a")], "a hint", without=("lcbhd",))
    with pytest.raises(ValueError, match="got 'autogard'"):
        course.check(abs, [((1,), 1)], "a hint", without=("autogard",))


def test_explore_shows_a_live_figure_and_a_still_one(monkeypatch):
    bundles, calls = [], []
    monkeypatch.setattr(widgets, "display", lambda bundle, raw: bundles.append(bundle))
    monkeypatch.setattr(widgets, "SHOWN", [])

    def draw(box_size=3, step=0.1, loss="iou", stride=8, grid=False):
        calls.append(box_size)
        figure = Figure(figsize=(1, 1))
        figure.text(0.5, 0.5, str(box_size))
        return figure

    open_figures = plt.get_fignums()
    course.explore(
        draw,
        box_size=(2, 64),
        step=ipywidgets.FloatLogSlider(0.1, min=-2, max=1),
        loss=["iou", "ciou"],
        stride=[("P3", 8), ("P4", 16)],
        grid=False,
    )
    (explorer,), (bundle,) = widgets.SHOWN, bundles
    assert "application/vnd.jupyter.widget-view+json" in bundle
    assert bundle["image/png"].startswith(b"\x89PNG")
    assert explorer.ends() == {
        "box_size": [2, 64],
        "step": pytest.approx([0.01, 10]),
        "loss": ["iou", "ciou"],
        "stride": [8, 16],
        "grid": [False, True],
    }
    explorer.controls["box_size"].value = 64
    assert calls == [3, 64]
    assert bytes(explorer.image.value) != bundle["image/png"]
    assert explorer.render(box_size=3) == bundle["image/png"]
    assert plt.get_fignums() == open_figures


def test_a_figure_that_cannot_be_drawn_says_why_in_place_of_the_old_one():
    def draw(size=3):
        figure = plt.figure(figsize=(1, 1))
        figure.text(0.5, 0.5, 1 / size)
        return figure

    explorer, before = widgets.Explorer(draw, {"size": (0, 9)}), plt.get_fignums()
    explorer.controls["size"].value = 0
    assert "ZeroDivisionError" in explorer.message.value and explorer.image.layout.display == "none"
    explorer.controls["size"].value = 2
    assert not explorer.message.value and not explorer.image.layout.display
    assert plt.get_fignums() == before


@pytest.mark.parametrize("name", diagrams.DIAGRAMS)
def test_a_diagrams_boxes_lie_apart_and_inside_it(name):
    figure = diagrams.draw(name)
    figure.draw_without_rendering()
    plt.close(figure)
    boxes = [t.get_bbox_patch().get_window_extent() for t in figure.axes[0].texts if t.get_text()]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.get_points())
