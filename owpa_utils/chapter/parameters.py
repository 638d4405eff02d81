"""A chapter's parameters, however they are typed. Light, so that errors come at once."""

import ast
import difflib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from owpa_utils.errors import OwpaError, one_of
lazy from owpa_utils.sim.seeds import parse_seeds

RESULTS = "owpa_results"  # the output metadata under which a chapter leaves its record
# The type of each of the book's parameters. A range is ten times what the book uses, or more.
KNOWN: dict[str, Any] = {
    **dict.fromkeys(("seed", "kitchens", "encoder", "predictor", "writer", "scheduler"), str),
    **dict.fromkeys(("fresh", "full", "sliders"), bool),
    "instruction": str,
    "budget": ("tiny", "small", "full"),
    "candidates": range(4, 10_001),
    "samples": range(1, 101),
    "harder": range(10_001),
    "episodes": range(1, 2001),
    "reaches": range(4, 401),
    "true_frames": range(1, 10_001),
    "steps": range(1, 201),
}
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def assignments(source: str) -> dict[str, ast.expr]:
    """The names that a cell assigns at its top level."""
    try:
        statements = ast.parse(source).body
    except SyntaxError:
        return {}
    pairs = [
        (target, node.value)
        for node in statements
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
        for target in getattr(node, "targets", None) or [vars(node)["target"]]
    ]
    return {target.id: value for target, value in pairs if isinstance(target, ast.Name)}


def _span(name: str, node: ast.expr) -> str | None:
    """Seeds typed without quotes, as in `100-105`, which Python would subtract."""
    text = ast.unparse(node).replace(" - ", "-")
    plain = name == "seed" and set(text) <= set("0123456789-, ()[]")
    return text if plain and any(isinstance(part, ast.Sub) for part in ast.walk(node)) else None


def defaults(notebook: Path) -> dict[str, Any]:
    try:
        cells = json.loads(notebook.read_bytes())["cells"]
        cell = next(cell for cell in cells if "parameters" in cell["metadata"].get("tags", ()))
        found = assignments("".join(cell["source"]))
        return {n: _span(n, node) or ast.literal_eval(node) for n, node in found.items()}
    except (ValueError, KeyError, TypeError, StopIteration) as error:
        raise OwpaError(
            f"{notebook} is not a notebook with a parameters cell of plain values"
        ) from error


def in_kernel(cells: Sequence[str], namespace: dict[str, Any]) -> dict[str, Any]:
    """The parameters' present values, given the cells that have run so far.

    The parameters cell is the last that sets several known names, other than papermill's own.
    """
    declared: dict[str, Any] = {}
    for cell in cells:
        found, injected = assignments(cell), cell.startswith("# Parameters\n")
        if injected and declared:
            refuse_unknown(found, declared)  # papermill only warns, and runs the default
        if not (injected and declared) and len(found.keys() & KNOWN) > 2:
            declared = found
        declared |= {name: node for name, node in found.items() if name in declared}
    for name in declared.keys() - KNOWN:
        if close := difflib.get_close_matches(name, KNOWN, 1, 0.75):
            raise OwpaError(f"unknown parameter {name!r} (did you mean {close[0]}?)")
    if "seed" not in declared:
        raise OwpaError("run the parameters cell first: it must set seed, kitchens and fresh")
    return {n: typed(n, _span(n, node) or namespace[n]) for n, node in declared.items()}


def refuse_unknown(names: Iterable[str], known: Iterable[str]) -> None:
    for name in names:
        one_of("parameter", name, known)


def typed(name: str, value: Any, default: Any = None) -> Any:
    """`value` in the parameter's type. One that the user has added takes its default's type."""
    kind = KNOWN.get(name, range(-(10**9), 10**9) if type(default) is int else type(default))
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    if name == "seed":
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        seeds = parse_seeds(value)
        return seeds[0] if len(seeds) == 1 else text if isinstance(value, str) else seeds
    if kind is bool:
        if text.lower() not in _BOOLEANS:
            raise OwpaError(f"{name} must be true or false, not {text!r}")
        return _BOOLEANS[text.lower()]
    if isinstance(kind, range):
        if not (text.removeprefix("-").isdecimal() and int(text[:20]) in kind):
            raise OwpaError(
                f"{name} must be a whole number from {kind[0]} to {kind[-1]}, not {text!r}"
            )
        return int(text)
    if isinstance(kind, tuple):
        return one_of(name, text.lower(), kind)
    if kind is float:
        try:
            return float(text)
        except ValueError as error:
            raise OwpaError(f"{name} must be a number, not {text!r}") from error
    return ("" if value is None else text) if kind is str else value


def checked(parameters: dict[str, Any], known: dict[str, Any]) -> dict[str, Any]:
    """The parameters, each in its type. `known` holds the notebook's defaults."""
    refuse_unknown(parameters, known)
    return {name: typed(name, value, known[name]) for name, value in parameters.items()}
