"""What a student's answers need from cells that grading does not run, found without running any."""

import ast
import warnings
from collections.abc import Iterable
from typing import Any

from IPython.core.inputtransformer2 import TransformerManager

DEFINITION = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
IMPORT = ast.Import | ast.ImportFrom


def statements(cells: Iterable[Any]) -> list[ast.stmt]:
    """The top-level statements of those code cells that Python can read."""
    found: list[ast.stmt] = []
    for cell in (cell for cell in cells if cell.cell_type == "code"):
        try:
            with warnings.catch_warnings(action="ignore"):
                found += ast.parse(TransformerManager().transform_cell(cell.source)).body
        except (SyntaxError, ValueError):
            continue
    return found


def bound(nodes: Iterable[ast.AST]) -> set[str]:
    """The global names that these statements give a value."""
    names = set()
    for node in nodes:
        if isinstance(node, DEFINITION):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif not isinstance(node, ast.comprehension):
            names |= bound(ast.iter_child_nodes(node))
    return names


def needed(users: list[ast.stmt], offered: list[ast.stmt], taken: set[str]) -> list[ast.stmt]:
    """The imports, functions, classes and constants in `offered` that `users` lean on.

    An assignment with a call in it is left out, since the call may be an hour's training.
    So is any statement that would replace one of the `taken` names.
    """
    cheap = [node for node in offered if _is_cheap(node) and bound([node]) - taken]
    cheap = [node for node in cheap if isinstance(node, IMPORT) or not bound([node]) & taken]
    chosen: list[ast.stmt] = []
    while True:
        wanted = _read([*users, *chosen]) - taken
        more = [node for node in cheap if bound([node]) & wanted]
        if len(more) == len(chosen):
            return chosen
        chosen = more


def guarded(nodes: Iterable[ast.stmt]) -> list[str]:
    """Each statement as code that goes on if it fails."""
    handler = ast.ExceptHandler(ast.Name("Exception"), None, [ast.Pass()])
    usable = (node for node in nodes if getattr(node, "module", None) != "__future__")
    return [ast.unparse(ast.Try([node], [handler], [], [])) for node in usable]


def _is_cheap(node: ast.stmt) -> bool:
    if isinstance(node, ast.Assign | ast.AnnAssign):
        calls = any(isinstance(part, ast.Call) for part in ast.walk(node))
        return isinstance(node.value, ast.Lambda) or not calls
    return isinstance(node, DEFINITION | IMPORT)


def _read(nodes: list[ast.stmt]) -> set[str]:
    parts = (part for node in nodes for part in ast.walk(node))
    return {p.id for p in parts if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Load)}
