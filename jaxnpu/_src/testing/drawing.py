"""The way to Hypothesis, which is optional, and so is imported only once a strategy is asked for."""

from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

from jaxnpu._src.base.arrays import require

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

Draw = Callable[["SearchStrategy[Any]"], Any]  # gives one value of a strategy
_T = TypeVar("_T")


def hypothesis_strategies() -> ModuleType:
    return require("hypothesis.strategies", "testing")


def is_strategy(value: object) -> bool:
    return isinstance(value, hypothesis_strategies().SearchStrategy)


def resolve(draw: Draw, argument: Any) -> Any:
    """Gets the value of an argument that may be passed either as itself or as a strategy."""
    return draw(argument) if is_strategy(argument) else argument


def composite(make: Callable[[Draw], _T]) -> "SearchStrategy[_T]":
    """Turns a function that draws the parts of a value into a strategy of such values."""
    return hypothesis_strategies().composite(make)()
