"""The pair that is being compared, as the searches for a cause get it."""

from typing import NamedTuple

import numpy as np

from jaxnpu._src.accuracy.criteria import Judge
from jaxnpu._src.base.dtypes import element_type
from jaxnpu._src.placement.buffers import HostBuffer


class Side(NamedTuple):
    """One of the two tensors.

    Attributes:
      name: what a diagnosis calls it, as the subject of a sentence.
      buffer: its storage and placement.
      values: its logical values.
    """

    name: str
    buffer: HostBuffer
    values: np.ndarray

    @property
    def c0(self) -> int:
        """The width of its tiles, or the usual width for its type if it has none."""
        return self.buffer.placement.descriptor.layout.c0 or element_type(self.values.dtype).c0


class Comparison(NamedTuple):
    """Two tensors, and what they are judged by.

    A search for a cause always blames `actual`. The reference may be the faulty one, so the searches for
    misread bytes are also run on `swapped()`.

    Attributes:
      actual: the side that is judged.
      expected: the reference.
      judge: the criterion.
      mismatches: a mask shaped as the values. It is None before the verdict, and if the shapes differ.
      worst_error: the largest absolute error of the finite pairs. It is set together with the mask.
    """

    actual: Side
    expected: Side
    judge: Judge
    mismatches: np.ndarray | None = None
    worst_error: float = 0.0

    @staticmethod
    def of(actual: HostBuffer, expected: HostBuffer, judge: Judge) -> "Comparison":
        return Comparison(
            actual=Side("this", actual, actual.values()),
            expected=Side("the expected side", expected, expected.values()),
            judge=judge,
        )

    @property
    def shapes_agree(self) -> bool:
        return self.actual.values.shape == self.expected.values.shape

    def swapped(self) -> "Comparison":
        """The same pair in each other's roles. Each side keeps its name."""
        return self._replace(actual=self.expected, expected=self.actual)
