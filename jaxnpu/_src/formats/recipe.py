"""A layout as data: pad, crop, reshape and permute steps, which can be run, undone or followed.

Every format is a few such steps, so nothing else has to know formats one by one. An executor runs the steps
on an array, the inverse recipe reads a storage back, and one index can be followed through the steps with
no array at all. This recipe cuts the columns of a [2, 3] matrix into blocks of 2, and puts the blocks first:

    a b c    pad    a b c 0    reshape, permute    a b   c 0
    d e f    --->   d e f 0    --------------->    d e   f 0     in memory: a b d e c 0 f 0

>>> recipe = Recipe((2, 3)).split(axis=1, block=2).then("permute", (1, 0, 2))
>>> [(step.operation, step.after) for step in recipe.steps]
[('pad', (2, 4)), ('reshape', (2, 2, 2)), ('permute', (2, 2, 2))]

Element c has the index (0, 2). The pad leaves that alone, the reshape makes it (0, 1, 0), and the permutation
(1, 0, 0), which is flat position 4:

>>> recipe.locate((0, 2))
4
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from jaxnpu._src.base.shapes import Shape, ceil_div, inverse_order, ravel, unravel

Operation = Literal["pad", "crop", "reshape", "permute"]
_UNDO: dict[Operation, Operation] = {"pad": "crop", "crop": "pad", "reshape": "reshape"}


@dataclass(frozen=True)
class Step:
    """One movement. Padding is added to, and cropped from, the end of each axis.

    Attributes:
      operation: the kind of movement.
      argument: the order of the axes for "permute", and otherwise the shape to reach.
      before: the shape that the step starts from.
    """

    operation: Operation
    argument: Shape
    before: Shape

    @property
    def after(self) -> Shape:
        if self.operation == "permute":
            return tuple(self.before[axis] for axis in self.argument)
        return self.argument

    def moved(self, index: Sequence[Any]) -> tuple[Any, ...]:
        """Follows an element's index through the step. Its entries are integers, or arrays of them."""
        if self.operation == "permute":
            return tuple(index[axis] for axis in self.argument)
        if self.operation == "reshape":
            return _reshaped_index(index, self.before, self.after)
        return tuple(index)

    def inverse(self) -> "Step":
        if self.operation == "permute":
            return Step("permute", inverse_order(self.argument), self.after)
        return Step(_UNDO[self.operation], self.before, self.after)


def _reshaped_index(index: Sequence[Any], before: Shape, after: Shape) -> tuple[Any, ...]:
    """Follows an index through a reshape, which keeps each element's flat position.

    Axes at either end that stay as they are need no arithmetic, so only those between them are flattened and
    split again. At least one axis of each shape is counted as between.
    """
    most = min(len(before), len(after)) - 1
    leading = 0
    while leading < most and before[leading] == after[leading]:
        leading += 1
    trailing = 0
    while leading + trailing < most and before[-1 - trailing] == after[-1 - trailing]:
        trailing += 1

    old_axes = slice(leading, len(before) - trailing)
    new_axes = slice(leading, len(after) - trailing)
    position = ravel(index[old_axes], before[old_axes])
    return (*index[:leading], *unravel(position, after[new_axes]), *index[old_axes.stop :])


@dataclass(frozen=True)
class Recipe:
    """The steps that take an array of `shape` to one of `sizes`. Most methods give a longer recipe."""

    shape: Shape
    steps: tuple[Step, ...] = ()

    @property
    def sizes(self) -> Shape:
        return self.steps[-1].after if self.steps else self.shape

    @property
    def pads(self) -> bool:
        return any(step.operation == "pad" for step in self.steps)

    @property
    def keeps_order(self) -> bool:
        """Whether every element stays at its flat position."""
        return all(step.operation == "reshape" for step in self.steps)

    def then(self, operation: Operation, argument: Sequence[int]) -> Self:
        """Appends a step, unless it would do nothing. Two permutations in a row become one."""
        argument = tuple(argument)
        if operation == "permute" and self.steps and self.steps[-1].operation == "permute":
            first_order = self.steps[-1].argument
            without_it = type(self)(self.shape, self.steps[:-1])
            return without_it.then("permute", [first_order[axis] for axis in argument])
        does_nothing = tuple(range(len(self.sizes))) if operation == "permute" else self.sizes
        if argument == does_nothing:
            return self
        return type(self)(self.shape, (*self.steps, Step(operation, argument, self.sizes)))

    def on_axis(self, operation: Operation, axis: int, *sizes: int, count: int = 1) -> Self:
        """Appends a pad, crop or reshape that replaces `count` axes, from `axis` on, by `sizes`."""
        axis %= len(self.sizes)
        return self.then(operation, (*self.sizes[:axis], *sizes, *self.sizes[axis + count :]))

    def split(self, axis: int, block: int) -> Self:
        """Pads an axis to whole blocks, and makes it two: the block and the place in it."""
        blocks = ceil_div(self.sizes[axis], block)
        return self.on_axis("pad", axis, blocks * block).on_axis("reshape", axis, blocks, block)

    def merge(self, axis: int, count: int) -> Self:
        """Makes one axis of `count` neighbours, from `axis` on."""
        if count > 1 and self.sizes[axis] == 1:
            # A leading axis of one element is dropped first, so that JAX can follow a sharding of the next.
            return self.on_axis("reshape", axis).merge(axis, count - 1)
        merged = math.prod(self.sizes[axis:][:count])
        return self.on_axis("reshape", axis, merged, count=count)

    def diagonal(self, axis: int) -> Self:
        """Spreads an axis of n over the diagonal of two axes of n.

        In flat order, a diagonal's entries lie n + 1 apart. So each entry is padded to that length, and the
        excess is cropped: `a b` becomes `a 0 0 b 0 0`, and then `a 0 0 b`.
        """
        axis %= len(self.sizes)
        n = self.sizes[axis]
        column = self.on_axis("reshape", axis, n, 1)
        spaced = column.on_axis("pad", axis + 1, n + 1).merge(axis, 2)
        return spaced.on_axis("crop", axis, n * n).on_axis("reshape", axis, n, n)

    def followed_by(self, other: "Recipe") -> Self:
        return type(self)(self.shape, self.steps + other.steps)

    def batched(self, batch: Shape) -> Self:
        """Applies the same steps to each entry of some new leading axes."""
        steps = []
        for step in self.steps:
            if step.operation == "permute":
                argument = (*range(len(batch)), *(len(batch) + axis for axis in step.argument))
            else:
                argument = (*batch, *step.argument)
            steps.append(Step(step.operation, argument, (*batch, *step.before)))
        return type(self)((*batch, *self.shape), tuple(steps))

    def inverse(self) -> Self:
        return type(self)(self.sizes, tuple(step.inverse() for step in reversed(self.steps)))

    def locate(self, index: Sequence[Any]) -> Any:
        """The flat position at which an element ends up. Takes integers, or arrays of them."""
        for step in self.steps:
            index = step.moved(index)
        return ravel(index, self.sizes)

    def source_of(self, places: Any) -> tuple[Any, Any]:
        """Follows a flat position, or an array of them, backwards through the steps, undoing `locate`.

        Returns:
          The flat position that each came from, and whether it holds an element at all. For padding, and for
          places past the end, the position means nothing.
        """
        is_element = places < math.prod(self.sizes)
        index = unravel(places, self.sizes)
        for step in self.inverse().steps:
            if step.operation == "crop":
                for position, size in zip(index, step.after, strict=True):
                    is_element = is_element & (position < size)
            else:
                index = step.moved(index)
        return ravel(index, self.shape), is_element
