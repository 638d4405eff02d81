"""The one error type whose message is meant for the reader, and checks that raise it."""

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any


class OwpaError(Exception):
    """A problem that the user can fix. The message is one line and names the cause."""


class NoGradientError(OwpaError):
    """A planner asked for a gradient that the world model or the cost does not give."""

    def __str__(self) -> str:
        return f"{self.args[0]} has no finite gradient: plan with Arcs or CEM"


def whole(name: str, value: Any, low: int, high: int = 10**6) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise OwpaError(f"{name} must be a whole number from {low} to {high}, not {value!r}")
    return int(value)


def positive(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise OwpaError(f"{name} must be a number above zero, not {value!r}")
    return float(value)


def one_of[T](name: str, value: T, choices: Iterable[str]) -> T:
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        close = difflib.get_close_matches(str(value), choices, 1)
        hint = f" (did you mean {close[0]}?)" if close else ""
        raise OwpaError(f"unknown {name} {value!r}{hint}: choose from {', '.join(choices)}")
    return value


def having[T](name: str, value: T, *members: str) -> T:
    """Refuses an object that lacks part of an interface, as when two arguments are swapped."""
    for member in members:
        if isinstance(value, type) or not hasattr(value, member):
            given = f"the class {value.__name__}" if isinstance(value, type) else repr(value)[:60]
            given = " ".join(given.split())
            raise OwpaError(f"{name} must be an object with `{member}`, not {given}")
    return value
