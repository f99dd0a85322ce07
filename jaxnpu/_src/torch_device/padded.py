"""Runs a recurrent function of JAX on the device's tensors, with autograd, in a bounded number of programs.

Batches seldom share a shape. So each is padded with zeros to one of a few numbers of steps and of sequences,
and the results are cropped again. That is sound for a function in which sequences do not mix, and in which no
added step comes before a true one unless its lengths or its mask make that step idle.

The backward pass of such a call is another such call, so derivatives of any order work.
"""

import enum
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from jaxnpu._src.base.arrays import to_torch
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.placement.allocation import place_inheriting
from jaxnpu._src.torch_device import memory, programs
from jaxnpu._src.torch_device.aliases import read
from jaxnpu._src.torch_device.devices import guarded
from jaxnpu._src.torch_device.fused.arrays import as_array
from jaxnpu._src.torch_device.settings import SETTINGS

_FEWEST_STEPS = 16
_FEWEST_SEQUENCES = 4

# From arrays to a tuple of arrays. Its programs are found again by its hash, as a frozen dataclass has one.
Function = Callable[..., tuple[Any, ...]]


class Axes(enum.Enum):
    """The last axes of a tensor: T for the steps, B for the sequences, and a dot for any other."""

    NEITHER = ""
    LENGTHS = "B"
    BATCH = "B."
    STEPS_AND_BATCH = "TB."
    BATCH_AND_STEPS = "BT."
    PACKED = "(TB)."  # the function sees this as "TB."

    def letters(self, rank: int) -> str:
        """One for each axis that the function sees. An unbatched [H] has only the last."""
        own = self.value.replace("(", "").replace(")", "").rjust(rank, ".")
        return own[len(own) - rank :]


class Sizes(NamedTuple):
    steps: int
    batch: int

    @classmethod
    def of(cls, t: Tensor, axes: Axes) -> "Sizes":
        """Those of a tensor that is not packed, with 0 for an axis that it lacks."""
        by_letter = dict(zip(axes.letters(t.dim()), t.shape, strict=True))
        return cls(by_letter.get("T", 0), by_letter.get("B", 0))

    def padded(self, x: np.ndarray, axes: Axes) -> np.ndarray:
        """Adds as many zeros as a tensor of these sizes needs, so that a wrong size stays wrong."""
        if axes is Axes.NEITHER:
            return x
        added = {
            "T": programs.padded_length(self.steps, least=_FEWEST_STEPS) - self.steps,
            "B": programs.padded_length(self.batch, least=_FEWEST_SEQUENCES) - self.batch,
            ".": 0,
        }
        letters = axes.letters(x.ndim)
        grown = np.zeros(
            [size + added[letter] for letter, size in zip(letters, x.shape, strict=True)], x.dtype
        )
        grown[tuple(map(slice, x.shape))] = x
        return grown

    def cropped(self, x: np.ndarray, axes: Axes) -> np.ndarray:
        kept = {"T": slice(self.steps), "B": slice(self.batch), ".": slice(None)}
        return x[tuple(kept[letter] for letter in axes.letters(x.ndim))]


@dataclass(frozen=True)
class Call:
    """One call of a function.

    Attributes:
      function: what to run. It raises ValueError or TypeError for wrong inputs.
      sizes: the true ones.
      input_axes, result_axes: those of each input, and of each result.
      with_gradient: how many of the results, from the first, have a gradient. By default all do.
      formats: the one that each result asks for. By default each has the format of its rank.
    """

    function: Function
    sizes: Sizes
    _: KW_ONLY
    input_axes: tuple[Axes, ...]
    result_axes: tuple[Axes, ...]
    with_gradient: int | None = None
    formats: tuple[Format, ...] | None = None

    def run(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """The results on the device, which autograd records."""
        return _Recorded.apply(self, *inputs)


def _evaluated(call: Call, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    import jax  # here, so that a program without recurrent operators never loads it

    arrays = [_lowered(t, axes, call.sizes) for t, axes in zip(inputs, call.input_axes, strict=True)]
    padded = [call.sizes.padded(x, axes) for x, axes in zip(arrays, call.input_axes, strict=True)]
    with jax.enable_x64(any(t.dtype == torch.float64 for t in inputs)):
        try:
            results = programs.run(_applied, call.function, *padded)
        except (ValueError, TypeError):
            jax.eval_shape(call.function, *arrays)  # raises the same error, with the true shapes in it
            raise
    formats = call.formats or [None] * len(results)
    described = zip(results, call.result_axes, formats, strict=True)
    return tuple(_raised(x, axes, call.sizes, format) for x, axes, format in described)


def _applied(function: Function, *arrays: Any) -> tuple[Any, ...]:
    return function(*arrays)


def _lowered(t: Tensor, axes: Axes, sizes: Sizes) -> np.ndarray:
    x = as_array(read(t.detach()))
    return x.reshape(sizes.steps, sizes.batch, x.shape[-1]) if axes is Axes.PACKED else x


def _raised(padded: np.ndarray, axes: Axes, sizes: Sizes, format: Format | None) -> Tensor:
    x = sizes.cropped(padded, axes)
    if axes is Axes.PACKED:
        x = x.reshape(sizes.steps * sizes.batch, x.shape[-1])
    values = to_torch(x)
    if format is None:
        return memory.adopt(values)
    return memory.allocate(place_inheriting(x.shape, format, x.dtype, SETTINGS.chip), values.dtype, values)


@dataclass(frozen=True)
class _PullBack:
    """From a function's inputs and the gradients of its first results, to the gradients of some inputs.

    It runs the function again, so that a call without a backward pass compiles only the forward one.

    Attributes:
      function: the one to differentiate.
      input_count: how many inputs that has.
      places: of the inputs whose gradients to give.
    """

    function: Function
    input_count: int
    places: tuple[int, ...]

    def __call__(self, *arrays: Any) -> tuple[Any, ...]:
        import jax

        cotangents = arrays[self.input_count :]

        def first_results(*inputs: Any) -> tuple[Any, ...]:
            return self.function(*inputs)[: len(cotangents)]

        _, pull_back = jax.vjp(first_results, *arrays[: self.input_count])
        gradients = pull_back(cotangents)
        return tuple(gradients[place] for place in self.places)


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: Call, *inputs: Tensor) -> tuple[Tensor, ...]:
        results = _evaluated(call, inputs)
        context.save_for_backward(*inputs)
        context.call = call
        if call.with_gradient is not None:
            context.mark_non_differentiable(*results[call.with_gradient :])
        return results

    @staticmethod
    @guarded
    def backward(context: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        call = context.call
        inputs = context.saved_tensors
        # Every float gets a gradient, whether or not it asks for one, so that one program serves all calls.
        places = tuple(place for place, t in enumerate(inputs) if t.is_floating_point())
        backward = Call(
            _PullBack(call.function, len(inputs), places),
            call.sizes,
            input_axes=call.input_axes + call.result_axes[: call.with_gradient],
            result_axes=tuple(call.input_axes[place] for place in places),
        )
        gradients = dict(zip(places, backward.run(*inputs, *cotangents[: call.with_gradient]), strict=True))
        return None, *map(gradients.get, range(len(inputs)))
