"""Errors that a user can fix, and the checks that raise them."""

import difflib
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral
from typing import Any

_LISTED_NAMES = 12
_ALLOWED_NAMES = 48


class KanmixError(ValueError):
    """Bad input. The command line prints the message alone, with no traceback."""


class DivergedError(KanmixError):
    """Training has left the finite numbers."""


def unknown(kind: str, name: object, allowed: Iterable[object]) -> KanmixError:
    """The error for a name that is not among `allowed`, with the nearest one that is."""
    names = sorted(map(str, allowed))
    by_lower_case = {each.lower(): each for each in names}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    if len(names) > _ALLOWED_NAMES:
        closest = difflib.get_close_matches(str(name), names, n=_LISTED_NAMES, cutoff=0)
        names = [*closest, f"and {len(names) - len(closest)} more"]
    return KanmixError(f"Unknown {kind} {name!r}.{hint} Allowed: {', '.join(names) or 'none'}.")


def check_known(kind: str, names: Iterable[object], allowed: Collection[object]) -> None:
    if strangers := [name for name in names if name not in allowed]:
        raise unknown(kind, strangers[0], allowed)


def listing(names: Iterable[str], separator: str = "; ") -> str:
    """The first few names in order, and how many more there are."""
    ordered = sorted(names)
    more = len(ordered) - _LISTED_NAMES
    return separator.join([*ordered[:_LISTED_NAMES], f"and {more} more"] if more > 0 else ordered)


def check_int(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise KanmixError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def check_odd(name: str, value: Any) -> int:
    if check_int(name, value) % 2 == 0:
        raise KanmixError(f"{name} must be odd, so that the map keeps its size, not {value}.")
    return int(value)


def check_size(name: str, value: Any, minimum: int = 1) -> tuple[int, int]:
    """Read one side, or a (height, width) pair."""
    sides = value if isinstance(value, Sequence) and not isinstance(value, str) else (value, value)
    if len(sides) != 2:
        raise KanmixError(f"{name} must be one number or (height, width), not {value!r}.")
    return check_int(name, sides[0], minimum), check_int(name, sides[1], minimum)
