"""Chains of views, and how each step of one is drawn so that it suits the shape before it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.core.factories import tensor
from jaxnpu._src.testing.drawing import Draw, hypothesis_strategies

_HIGHEST_RANK = 6  # past which no step adds an axis

_T = TypeVar("_T")
Arguments = tuple[Any, ...]
Step = tuple[str, Arguments]  # a method and its arguments; a plain tuple, since failures print it


@dataclass(frozen=True)
class ViewChain:
    """View methods and their arguments. Calling it applies them to a tensor of jaxnpu or of PyTorch."""

    steps: tuple[Step, ...]

    def __call__(self, t: _T) -> _T:
        for method, arguments in self.steps:
            t = getattr(t, method)(*arguments)
        return t


class _Method(NamedTuple):
    """A view method, whether the shape at hand allows it, and a function that draws its arguments."""

    name: str
    is_possible: bool
    draw_arguments: Callable[[], Arguments]


def draw_chain(draw: Draw, shape: Shape, max_steps: int) -> ViewChain:
    """Draws up to `max_steps` views that can be applied in turn to a tensor of `shape`."""
    st = hypothesis_strategies()
    so_far = tensor(np.zeros(shape, np.bool_))  # only its shape matters
    steps = []
    for _ in range(draw(st.integers(0, max_steps))):
        step = _draw_step(draw, so_far.shape)
        so_far = ViewChain((step,))(so_far)
        steps.append(step)
    return ViewChain(tuple(steps))


def _draw_step(draw: Draw, shape: Shape) -> Step:
    """Draws an axis, then a method that is possible on it, and then that method's arguments."""
    st = hypothesis_strategies()

    def between(low: int, high: int) -> int:
        return draw(st.integers(low, high))

    rank = len(shape)
    axis = between(0, rank - 1) if rank else 0
    size = shape[axis] if rank else 0
    may_add_axis = rank < _HIGHEST_RANK

    def narrow() -> Arguments:
        length = size - between(0, size)  # drawn as what is cut off, so that it shrinks to the whole axis
        start = between(0, size - length)
        return axis, start, length

    def getitem() -> Arguments:
        start = between(0, 2)
        step = between(1, 3)
        index = (slice(None),) * axis + (slice(start, None, step),)
        return (index,)

    def permute() -> Arguments:
        order = tuple(draw(st.permutations(range(rank))))
        return (order,)

    def expand() -> Arguments:
        new_axis = between(1, 2)
        old_axes = [between(1, 2) if length == 1 else length for length in shape]
        return ((new_axis, *old_axes),)

    def unfold() -> Arguments:
        window = between(1, min(size, 3))
        step = between(1, 3)
        return axis, window, step

    def diagonal() -> Arguments:
        offset = between(-1, 1)
        return offset, axis, (axis + 1) % rank

    methods = [
        _Method("transpose", rank > 1, lambda: (axis, between(-rank, -1))),
        _Method("narrow", rank > 0, narrow),
        _Method("select", size > 0, lambda: (axis, between(-size, size - 1))),
        _Method("__getitem__", rank > 0, getitem),
        _Method("permute", rank > 2, permute),
        _Method("unsqueeze", may_add_axis, lambda: (between(0, rank),)),
        _Method("squeeze", True, lambda: (axis,)),
        _Method("expand", may_add_axis, expand),
        _Method("unfold", size > 0 and may_add_axis, unfold),
        _Method("diagonal", rank > 1, diagonal),
    ]
    possible = {method.name: method.draw_arguments for method in methods if method.is_possible}
    name = draw(st.sampled_from(list(possible)))
    return name, possible[name]()
