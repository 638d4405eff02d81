"""The chapters, and the parameters that each takes. Light, so that errors come at once."""

import ast
import difflib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from owpa_utils.errors import OwpaError
from owpa_utils.sim.seeds import parse_seeds

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# Ten times the most that the book uses, or more.
LIMITS = {
    "candidates": (4, 10_000),
    "samples": (1, 100),
    "episodes": (1, 2000),
    "reaches": (4, 400),
    "steps": (1, 200),
}


def assignments(source: str) -> dict[str, ast.expr]:
    statements = (node for node in ast.parse(source).body if isinstance(node, ast.Assign))
    return {
        t.id: node.value for node in statements for t in node.targets if isinstance(t, ast.Name)
    }


def defaults(notebook: Path) -> dict[str, Any]:
    try:
        cells = json.loads(notebook.read_bytes())["cells"]
        cell = next(cell for cell in cells if "parameters" in cell["metadata"].get("tags", ()))
        return {
            n: ast.literal_eval(value) for n, value in assignments("".join(cell["source"])).items()
        }
    except (ValueError, KeyError, SyntaxError, StopIteration) as error:
        raise OwpaError(
            f"{notebook} is not a notebook with a parameters cell of plain values"
        ) from error


def refuse_unknown(names: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            close = "".join(
                f" (did you mean {match}?)" for match in difflib.get_close_matches(name, known, 1)
            )
            raise OwpaError(
                f"unknown parameter {name!r}{close}: this chapter takes {', '.join(known)}"
            )


def typed(name: str, value: Any, default: Any) -> Any:
    """`value`, as typed or as papermill read it, in the type of the parameter's default."""
    text = str(value).strip()
    if name == "seed":
        parse_seeds(value)
        return value
    if isinstance(default, bool):
        if text.lower() not in _BOOLEANS:
            raise OwpaError(f"{name} must be true or false, not {text!r}")
        return _BOOLEANS[text.lower()]
    if isinstance(default, int):
        low, high = LIMITS.get(name, (0, 10**6))
        if not (text.isdecimal() and low <= int(text[:20]) <= high):
            raise OwpaError(f"{name} must be a whole number from {low} to {high}, not {text!r}")
        return int(text)
    return text if isinstance(default, str) else value


def checked(parameters: dict[str, Any], known: dict[str, Any]) -> dict[str, Any]:
    """The parameters, each in the type of its default in `known`."""
    refuse_unknown(parameters, known)
    return {name: typed(name, value, known[name]) for name, value in parameters.items()}
