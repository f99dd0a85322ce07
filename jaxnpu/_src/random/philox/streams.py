"""The table of streams: which kernel each family of devices runs for a call, and how far it advances.

The advances are those of op_plugin/utils/RandomUtil.h and ATen/native/cuda/DistributionTemplates.h.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.base.shapes import ceil_div
from jaxnpu._src.core.inputs import index_dtype
from jaxnpu._src.random.devices import Device, cost, device_spec, thread_count
from jaxnpu._src.random.draws import as_parameter
from jaxnpu._src.random.philox import dsa, permutation, transforms
from jaxnpu._src.random.philox.integers import Integers
from jaxnpu._src.random.philox.mappings import (
    BernoulliMapping,
    DropoutMapping,
    FlatMapping,
    Transform,
)
from jaxnpu._src.random.philox.target import (
    FIXED_ADVANCE,
    PlannedDraw,
    Request,
    Target,
    in_memory_order,
    row_major_whole,
    through_a_copy,
)


@dataclass(frozen=True)
class Stream:
    """One row of the table.

    Attributes:
      target: how the elements of a tensor get their words, in the four draws below.
      uniform, normal: the transform, for a type and whether the lower bound or the mean is 0.
      exponential, integers: the transform, for a type; and for bounds and a type.
      bernoulli: the draw, for a probability.
      dropout: the draw of the mask and the factor on what is kept, for a probability.
      permutation: for n, where the words that break ties begin, and the advance.
      skips_infinite_rate: whether such an exponential draw leaves the generator as it is.
      signed_range: whether the host takes the range of `randint` as a signed number to reserve counters.
      ignores_strides: whether the strides of an input do not matter to `bernoulli` and `dropout`.
    """

    target: Callable[[Request], Target]
    uniform: Callable[[np.dtype, bool], Transform]
    normal: Callable[[np.dtype, bool], Transform]
    exponential: Callable[[np.dtype], Transform]
    integers: Callable[[int | None, int | None, np.dtype], Integers | dsa.Integers]
    bernoulli: Callable[[Request, ArrayLike], PlannedDraw]
    dropout: Callable[[Request, float], tuple[PlannedDraw, np.float32]]
    permutation: Callable[[Device, int], tuple[int, int]]
    skips_infinite_rate: bool = True
    signed_range: bool = False
    ignores_strides: bool = True


def _bernoulli_by_fours(request: Request, p: ArrayLike) -> PlannedDraw:
    target = row_major_whole(request, BernoulliMapping.of)
    part = target.window.cut(as_parameter(p, "p", np.float32), "p")
    return target.plan(transforms.Below(inclusive=True), part)


def _bernoulli_on_cuda(request: Request, p: ArrayLike) -> PlannedDraw:
    probability = as_parameter(p, "p", np.float32)
    if probability.ndim:
        return _bernoulli_by_fours(request, probability)
    return in_memory_order(request).plan(transforms.Below(inclusive=False), probability)


def _bernoulli_on_dsa(request: Request, p: ArrayLike) -> PlannedDraw:
    """The dropout mask for 1 - p, which the host subtracts in float64."""
    probability = as_parameter(p, "p", np.float32)
    if probability.ndim:
        raise _not_fixed("bernoulli with an array of probabilities", request.device)
    if isinstance(p, int | float):
        rest = as_parameter(1 - p, "p", np.float32)
    else:
        rest = 1 - probability.astype(np.float32)
    return row_major_whole(request).plan(dsa.AtLeast(dsa.FLOAT32), rest)


def _dropout_on_a_grid(request: Request, p: float) -> tuple[PlannedDraw, np.float32]:
    view = request.view()
    index_dtype(view.size, "dropout")
    keep = np.float32(1 - p)
    width = math.gcd(view.size, 16 // request.dtype.itemsize)
    mapping = DropoutMapping(view, thread_count(request.device, view.size), width)
    advance = cost(request.device, view.size, lanes=4)
    return PlannedDraw(request, transforms.Below(inclusive=False), mapping, (keep,), advance), 1 / keep


def _dropout_on_dsa(request: Request, p: float) -> tuple[PlannedDraw, np.float32]:
    view = request.view()
    advance = FIXED_ADVANCE if view.size else 0
    mask = PlannedDraw(request, dsa.AtLeast(request.dtype), FlatMapping.of(view), (np.float32(p),), advance)
    keep = np.float32(np.float32(1 - p).astype(request.dtype))
    return mask, 1 / keep if keep else np.float32(0)


def _permutation_on_cuda(device: Device, n: int) -> tuple[int, int]:
    keys = in_memory_order(Request(device, (n,), permutation.key_draw(n).dtype)).advance(2)
    return keys, keys + 4 * ceil_div(n, 4)


def _permutation_on_950(device: Device, n: int) -> tuple[int, int]:
    return 4 * (n // (2 * thread_count(device, n)) + 1), FIXED_ADVANCE


def _permutation_on_dsa(device: Device, n: int) -> tuple[int, int]:
    raise _not_fixed("permutation (randperm)", device)


def _not_fixed(draw: str, device: Device) -> ValueError:
    return ValueError(
        f"{draw} is not known on the {device}: it runs in a kernel that has no public source or golden. "
        f"It adds {FIXED_ADVANCE} to the offset, so a new Philox with that offset steps past it"
    )


STREAMS = {
    "cuda": Stream(
        in_memory_order,
        transforms.Uniform,
        transforms.Normal,
        transforms.Exponential,
        Integers.between,
        _bernoulli_on_cuda,
        _dropout_on_a_grid,
        _permutation_on_cuda,
        skips_infinite_rate=False,
        ignores_strides=False,
    ),
    "950": Stream(
        through_a_copy,
        transforms.Uniform,
        functools.partial(transforms.Normal, ascend=True),
        transforms.Exponential,
        Integers.between_on_950,
        _bernoulli_by_fours,
        _dropout_on_a_grid,
        _permutation_on_950,
        signed_range=True,
    ),
    "910B": Stream(
        row_major_whole,
        dsa.Uniform,
        dsa.Normal,
        dsa.Exponential,
        dsa.Integers.between,
        _bernoulli_on_dsa,
        _dropout_on_dsa,
        _permutation_on_dsa,
    ),
}


def stream_of(device: Device) -> Stream:
    return STREAMS[device_spec(device).stream]
