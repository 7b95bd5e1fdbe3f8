"""Checks of users' options. Each raises an error that names the option, or returns the value."""

from __future__ import annotations

import inspect
import math
from collections.abc import Collection, Iterable
from typing import TypeVar

T = TypeVar("T")


def check_seconds(name: str, value: T, *, optional: bool = False, zero: bool = False) -> T:
    """Accept a finite duration above zero; also `None` if `optional`, and 0 if `zero`."""
    if value is None and optional:
        return value
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise TypeError(f"{name} must be a number of seconds{_or_none(optional)}, not {value!r}")
    if not math.isfinite(value) or value < 0 or (value == 0 and not zero):
        bound = "0 or more" if zero else "above 0"
        raise ValueError(f"{name} must be finite and {bound}{_or_none(optional)}, not {value!r}")
    return value


def check_count(name: str, value: T, *, minimum: int = 1, optional: bool = False) -> T:
    """Accept a whole number from `minimum` up; also `None` if `optional`."""
    if value is None and optional:
        return value
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be a whole number{_or_none(optional)}, not {value!r}")
    if value < minimum:
        raise ValueError(f"{name} must be {minimum} or more{_or_none(optional)}, not {value!r}")
    return value


def check_choice(name: str, value: T, choices: Collection[object]) -> T:
    """Accept one of `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def check_function(name: str, value: T, *, optional: bool = False) -> T:
    """Accept a callable that is not `async def`; also `None` if `optional`."""
    if value is None and optional:
        return value
    if not callable(value):
        raise TypeError(f"{name} must be a function{_or_none(optional)}, not {value!r}")
    if _is_async(value):
        raise TypeError(f"{name} must be a plain function: batchpool runs no coroutines")
    return value


def _is_async(function: object) -> bool:
    return any(
        inspect.iscoroutinefunction(candidate) or inspect.isasyncgenfunction(candidate)
        for candidate in (function, type(function).__call__)
    )


def _or_none(optional: bool) -> str:
    return ", or None" if optional else ""


def check_names(call: str, given: Iterable[str], known: Collection[str]) -> None:
    """Refuse a keyword that is not `known`, and suggest the nearest that is."""
    for name in given:
        if name not in known:
            import difflib  # Only a mistake pays for it.

            nearest = [option for option in known if option.endswith(name)]
            guess = " or ".join(nearest or difflib.get_close_matches(name, known, n=1))
            advice = f"did you mean {guess}?" if guess else f"it has {', '.join(known)}"
            raise TypeError(f"{call} has no option {name}; {advice}")
