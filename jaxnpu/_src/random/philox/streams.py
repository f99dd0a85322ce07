"""The table of streams: which kernel each family of devices runs for a call, and how far it advances.

The advances are those of op_plugin/utils/RandomUtil.h and ATen/native/cuda/DistributionTemplates.h.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.base.shapes import ceil_div
from jaxnpu._src.core.inputs import index_dtype
from jaxnpu._src.random.devices import WORDS_PER_CALL, Device, cost, device_spec, thread_count
from jaxnpu._src.random.draws import as_parameter
from jaxnpu._src.random.philox import dsa, transforms
from jaxnpu._src.random.philox.integers import Integers
from jaxnpu._src.random.philox.mappings import BernoulliMapping, DropoutMapping, FlatMapping, Transform
from jaxnpu._src.random.philox.permutation import KEY_LANES, key_transform
from jaxnpu._src.random.philox.target import (
    FIXED_ADVANCE,
    PlannedDraw,
    Request,
    Target,
    in_memory_order,
    through_a_copy,
    unsplit,
)
from jaxnpu._src.random.window import Window

_VECTOR_BYTES = 16  # the most that one thread of dropout loads at a time


class PlannedDropout(NamedTuple):
    """The draw of the mask of kept elements, and the factor that those are multiplied by."""

    mask: PlannedDraw
    factor: np.float32


class PermutationOffsets(NamedTuple):
    """Two distances from the generator's offset, in words.

    Attributes:
      tie_offset: where the words that shuffle equal keys begin.
      advance: where the next draw begins.
    """

    tie_offset: int
    advance: int


class _ShiftedTransform(Protocol):
    """Makes a transform that adds a lower bound or a mean, unless that is known to be 0."""

    def __call__(self, dtype: np.dtype, *, is_shifted: bool) -> Transform: ...


@dataclass(frozen=True, kw_only=True)
class Stream:
    """How one family of devices draws.

    Attributes:
      target: says how the elements of a tensor get their words, in the next four draws.
      uniform, normal, exponential: make the transform, for a type.
      integers: makes the transform, for two bounds and a type.
      bernoulli, dropout: plan the whole draw for a probability, since these have kernels of their own.
      permutation: gives the offsets for a permutation of n.
      skips_infinite_rate: whether such an exponential draw leaves the generator as it is.
      signed_range: whether the host takes the range of `randint` as a signed number to reserve counters.
      ignores_strides: whether the strides of an input do not matter to `bernoulli` and `dropout`.
    """

    target: Callable[[Request], Target]
    uniform: _ShiftedTransform
    normal: _ShiftedTransform
    exponential: Callable[[np.dtype], Transform]
    integers: Callable[[int | None, int | None, np.dtype], Integers | dsa.Integers]
    bernoulli: Callable[[Request, ArrayLike], PlannedDraw]
    dropout: Callable[[Request, float], PlannedDropout]
    permutation: Callable[[Device, int], PermutationOffsets]
    skips_infinite_rate: bool = True
    signed_range: bool = False
    ignores_strides: bool = True


def _bernoulli_by_fours(request: Request, p: ArrayLike) -> PlannedDraw:
    target = unsplit(request, BernoulliMapping)
    probability = target.window.cut(as_parameter(p, "p", np.float32), "p")
    return target.plan_draw(transforms.Below(inclusive=True), probability)


def _bernoulli_on_cuda(request: Request, p: ArrayLike) -> PlannedDraw:
    """One probability is compared with a uniform draw. An array of them takes the kernel that the 950 has."""
    probability = as_parameter(p, "p", np.float32)
    if probability.ndim:
        return _bernoulli_by_fours(request, probability)
    return in_memory_order(request).plan_draw(transforms.Below(inclusive=False), probability)


def _bernoulli_on_dsa(request: Request, p: ArrayLike) -> PlannedDraw:
    """The 910B draws the mask of a float32 dropout that drops with probability 1 - p."""
    probability = as_parameter(p, "p", np.float32)
    if probability.ndim:
        raise _unknown_kernel("bernoulli with an array of probabilities", request.device)
    if isinstance(p, int | float):
        threshold = as_parameter(1 - p, "p", np.float32)  # the host subtracts in float64
    else:
        threshold = 1 - probability.astype(np.float32)
    return unsplit(request).plan_draw(dsa.AtLeast(dsa.FLOAT32), threshold)


def _dropout_on_a_grid(request: Request, p: float) -> PlannedDropout:
    view = request.view()
    index_dtype(view.size, "dropout")  # refuses a tensor that JAX's indices do not reach
    keep = np.float32(1 - p)
    # The kernel takes the widest vector that divides the tensor.
    width = math.gcd(view.size, _VECTOR_BYTES // request.dtype.itemsize)
    mask = PlannedDraw(
        request,
        transform=transforms.Below(inclusive=False),
        mapping=DropoutMapping(view, threads=thread_count(request.device, view.size), width=width),
        parameters=(keep,),
        advance=cost(request.device, view.size, lanes=4),
    )
    return PlannedDropout(mask, factor=1 / keep)


def _dropout_on_dsa(request: Request, p: float) -> PlannedDropout:
    view = request.view()
    mask = PlannedDraw(
        request,
        transform=dsa.AtLeast(request.dtype),
        mapping=FlatMapping.of(Window(view.shape, view, index=())),
        parameters=(np.float32(p),),
        advance=FIXED_ADVANCE if view.size else 0,
    )
    keep = np.float32(np.float32(1 - p).astype(request.dtype))  # rounded to the input's type, perhaps to 0
    return PlannedDropout(mask, factor=1 / keep if keep else np.float32(0))


def _permutation_on_cuda(device: Device, n: int) -> PermutationOffsets:
    """CUDA draws the keys, and then reserves a word for each element to break ties with."""
    keys = in_memory_order(Request(device, (n,), key_transform(n).dtype))
    cost_of_keys = keys.advance(lanes=KEY_LANES)
    cost_of_ties = WORDS_PER_CALL * ceil_div(n, WORDS_PER_CALL)
    return PermutationOffsets(tie_offset=cost_of_keys, advance=cost_of_keys + cost_of_ties)


def _permutation_on_950(device: Device, n: int) -> PermutationOffsets:
    """The 950 skips the calls that the keys fill completely, and then one more."""
    full_calls = n // (KEY_LANES * thread_count(device, n))
    return PermutationOffsets(tie_offset=WORDS_PER_CALL * (full_calls + 1), advance=FIXED_ADVANCE)


def _permutation_on_dsa(device: Device, n: int) -> PermutationOffsets:
    raise _unknown_kernel("permutation (randperm)", device)


def _unknown_kernel(draw: str, device: Device) -> ValueError:
    return ValueError(
        f"{draw} is not known on the {device}: it runs in a kernel that has no public source or golden. "
        f"It adds {FIXED_ADVANCE} to the offset, so a new Philox with that offset steps past it"
    )


STREAMS = {
    "cuda": Stream(
        target=in_memory_order,
        uniform=transforms.Uniform,
        normal=transforms.Normal,
        exponential=transforms.Exponential,
        integers=Integers.between,
        bernoulli=_bernoulli_on_cuda,
        dropout=_dropout_on_a_grid,
        permutation=_permutation_on_cuda,
        skips_infinite_rate=False,
        ignores_strides=False,
    ),
    "950": Stream(
        target=through_a_copy,
        uniform=transforms.Uniform,
        normal=functools.partial(transforms.Normal, on_950=True),
        exponential=transforms.Exponential,
        integers=Integers.between_on_950,
        bernoulli=_bernoulli_by_fours,
        dropout=_dropout_on_a_grid,
        permutation=_permutation_on_950,
        signed_range=True,
    ),
    "910B": Stream(
        target=unsplit,
        uniform=dsa.Uniform,
        normal=dsa.Normal,
        exponential=dsa.Exponential,
        integers=dsa.Integers.between,
        bernoulli=_bernoulli_on_dsa,
        dropout=_dropout_on_dsa,
        permutation=_permutation_on_dsa,
    ),
}


def stream_of(device: Device) -> Stream:
    return STREAMS[device_spec(device).stream]
