"""A layout as data: pad, crop, reshape and permute steps, which can be run, undone or followed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from jaxnpu._src.base.shapes import Shape, ceil_div, inverse_order, ravel, unravel

Operation = Literal["pad", "crop", "reshape", "permute"]
_UNDO: dict[Operation, Operation] = {"pad": "crop", "crop": "pad", "reshape": "reshape"}


@dataclass(frozen=True)
class Step:
    """One movement. Padding is added to, and cropped from, the end of each axis."""

    operation: Operation
    argument: Shape  # the order of the axes for "permute", otherwise the shape to reach
    before: Shape

    @property
    def after(self) -> Shape:
        if self.operation == "permute":
            return tuple(self.before[axis] for axis in self.argument)
        return self.argument

    def moved(self, index: Sequence[Any]) -> tuple[Any, ...]:
        """The index of an element after the step."""
        if self.operation == "permute":
            return tuple(index[axis] for axis in self.argument)
        if self.operation != "reshape":
            return tuple(index)
        # Axes that stay as they are need no arithmetic.
        shortest = min(len(self.before), len(self.after)) - 1
        front = max(0, next((i for i in range(shortest) if self.before[i] != self.after[i]), shortest))
        back = next(
            (i for i in range(shortest - front) if self.before[~i] != self.after[~i]),
            max(0, shortest - front),
        )
        old, new = (slice(front, len(sizes) - back) for sizes in (self.before, self.after))
        return (
            *index[:front],
            *unravel(ravel(index[old], self.before[old]), self.after[new]),
            *index[old.stop :],
        )

    def inverse(self) -> "Step":
        if self.operation == "permute":
            return Step("permute", inverse_order(self.argument), self.after)
        return Step(_UNDO[self.operation], self.before, self.after)


@dataclass(frozen=True)
class Recipe:
    """The steps that take an array of `shape` to one of `sizes`. The methods append steps."""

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
        if operation == "permute" and self.steps and (last := self.steps[-1]).operation == "permute":
            return type(self)(self.shape, self.steps[:-1]).then(
                "permute", [last.argument[a] for a in argument]
            )
        idle = tuple(range(len(self.sizes))) if operation == "permute" else self.sizes
        if tuple(argument) == idle:
            return self
        return type(self)(self.shape, (*self.steps, Step(operation, tuple(argument), self.sizes)))

    def on_axis(self, operation: Operation, axis: int, *sizes: int, count: int = 1) -> Self:
        """Replaces `count` axes, from `axis` on, by `sizes`."""
        axis %= len(self.sizes)
        return self.then(operation, (*self.sizes[:axis], *sizes, *self.sizes[axis + count :]))

    def split(self, axis: int, block: int) -> Self:
        """Pads an axis to whole blocks, and makes it two: the block and the place in it."""
        blocks = ceil_div(self.sizes[axis], block)
        return self.on_axis("pad", axis, blocks * block).on_axis("reshape", axis, blocks, block)

    def merge(self, axis: int, count: int) -> Self:
        """Leading unit axes go first, so that JAX can follow a sharding of the next one."""
        if count > 1 and self.sizes[axis] == 1:
            return self.on_axis("reshape", axis).merge(axis, count - 1)
        return self.on_axis("reshape", axis, math.prod(self.sizes[axis:][:count]), count=count)

    def diagonal(self, axis: int) -> Self:
        """Spreads an axis of n over the diagonal of n x n, where its entries lie n + 1 apart."""
        axis %= len(self.sizes)
        n = self.sizes[axis]
        spaced = self.on_axis("reshape", axis, n, 1).on_axis("pad", axis + 1, n + 1).merge(axis, 2)
        return spaced.on_axis("crop", axis, n * n).on_axis("reshape", axis, n, n)

    def followed_by(self, other: "Recipe") -> Self:
        return type(self)(self.shape, self.steps + other.steps)

    def batched(self, batch: Shape) -> Self:
        """The same steps for each entry of some leading axes."""

        def widened(step: Step) -> Step:
            argument = (*batch, *step.argument)
            if step.operation == "permute":
                argument = (*range(len(batch)), *(len(batch) + axis for axis in step.argument))
            return Step(step.operation, argument, (*batch, *step.before))

        return type(self)((*batch, *self.shape), tuple(map(widened, self.steps)))

    def inverse(self) -> Self:
        return type(self)(self.sizes, tuple(step.inverse() for step in reversed(self.steps)))

    def locate(self, index: Sequence[Any]) -> Any:
        """The flat position at which an element ends up. Takes integers, or arrays of them."""
        for step in self.steps:
            index = step.moved(index)
        return ravel(index, self.sizes)

    def source_of(self, places: Any) -> tuple[Any, Any]:
        """`locate` backwards, for a NumPy array: flat positions before the steps, and which are real."""
        real, index = places < math.prod(self.sizes), unravel(places, self.sizes)
        for step in self.inverse().steps:
            if step.operation == "crop":
                for position, size in zip(index, step.after, strict=True):
                    real = real & (position < size)
            else:
                index = step.moved(index)
        return ravel(index, self.shape), real
