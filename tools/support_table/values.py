"""What is known of a C++ value. None always means that nothing is.

Beside the classes here, a value is a bool, an int, a str (a literal), or a tuple (a list in braces).
"""

import enum
import math
import operator
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

Value: TypeAlias = Hashable
Variables: TypeAlias = dict[str, Value]

SUCCESS = 0
FAILURE = 161002  # stands for every aclnn status but success


class Marker(enum.Enum):
    NULL = enum.auto()  # nullptr
    NOTHING = enum.auto()  # an empty std::optional
    END = enum.auto()  # the iterator past a container's end
    CPU = enum.auto()  # at::kCPU


@dataclass(frozen=True)
class DType:
    name: str


@dataclass(frozen=True)
class AtLeast:
    """An integer of which only a lower bound is known."""

    bound: int


@dataclass(frozen=True)
class Tensor:
    """A tensor, or a pointer to one. Only those that the caller gave are known to have elements."""

    dtype: DType | None
    rank: AtLeast | None = None
    has_elements: bool = False


@dataclass(frozen=True)
class TensorList:
    """One or more tensors, all like `item`."""

    item: Tensor


@dataclass(frozen=True)
class Options:
    """The `TensorOptions` from which a tensor is allocated."""

    dtype: DType | None


@dataclass(frozen=True)
class Shape:
    rank: AtLeast | None


@dataclass(frozen=True)
class Iterator:
    """A position in a container, with the items from there on. There is at least one."""

    items: tuple[Value, ...]


def join(values: Iterable[Value]) -> Value:
    """Gives what holds for each of some values."""
    first, *others = values
    for other in others:
        if isinstance(first, Tensor) and isinstance(other, Tensor):
            first = Tensor(
                first.dtype if first.dtype == other.dtype else None,
                first.rank if first.rank == other.rank else None,
                first.has_elements and other.has_elements,
            )
        elif first != other:
            return Options(None) if isinstance(first, Options) else None
    return first


def join_variables(paths: Iterable[Variables | None]) -> Variables | None:
    """Merges paths that meet. None stands for a path that does not get here."""
    alive = [variables for variables in paths if variables is not None]
    if not alive:
        return None
    merged = dict(alive[0])
    for variables in alive[1:]:
        for name, value in merged.items():
            if variables.get(name) is not value:
                merged[name] = join([value, variables.get(name)])
    return merged


def truth(value: Value) -> bool | None:
    if isinstance(value, int):
        return bool(value)
    if isinstance(value, AtLeast):
        return True if value.bound > 0 else None
    if isinstance(value, Tensor | TensorList):
        return True
    return False if value in (Marker.NULL, Marker.NOTHING) else None


def negation(value: Value) -> bool | None:
    known = truth(value)
    return None if known is None else not known


def equal(a: Value, b: Value) -> bool | None:
    if isinstance(a, int | AtLeast) and isinstance(b, int | AtLeast):
        if _less(a, b) or _less(b, a):
            return False
        return True if isinstance(a, int) and isinstance(b, int) else None
    if type(a) is type(b) and isinstance(a, DType | Marker):
        return a == b
    for marker, other in ((a, b), (b, a)):
        if isinstance(marker, Marker) and isinstance(other, Tensor | TensorList | Iterator):
            return False
    return None


def _less(a: Value, b: Value) -> bool | None:
    if not isinstance(a, int | AtLeast) or not isinstance(b, int | AtLeast):
        return None
    a_low, a_high = (a, a) if isinstance(a, int) else (a.bound, math.inf)
    b_low, b_high = (b, b) if isinstance(b, int) else (b.bound, math.inf)
    if a_high < b_low:
        return True
    return False if a_low >= b_high else None


_COMPARISONS = {
    "==": equal,
    "!=": lambda a, b: negation(equal(a, b)),
    "<": _less,
    ">": lambda a, b: _less(b, a),
    "<=": lambda a, b: negation(_less(b, a)),
    ">=": lambda a, b: negation(_less(a, b)),
}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}


def binary(sign: str, a: Value, b: Value) -> Value:
    if sign in _COMPARISONS:
        return _COMPARISONS[sign](a, b)
    if sign in _ARITHMETIC and isinstance(a, int) and isinstance(b, int):
        return _ARITHMETIC[sign](a, b)
    return None
