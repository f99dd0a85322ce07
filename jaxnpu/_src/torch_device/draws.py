"""The modelled random operators. This file imports JAX, so the table of kernels loads it at the first draw.

On every chip whose stream is known, the value of an element depends only on its row-major number, unless the
tensor is split into blocks. So a draw is made as a vector of one of a few lengths, which share programs, and
is then cut short. Only the generator's advance is worked out from the true shape and strides.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import torch
from torch import Tensor

from jaxnpu._src.base.arrays import to_numpy, to_torch
from jaxnpu._src.base.dtypes import parse_dtype
from jaxnpu._src.random.devices import device_spec, parse_device
from jaxnpu._src.random.philox import planning
from jaxnpu._src.random.philox.mappings import WIDE_VECTORS, Mapping, State, Transform, sample
from jaxnpu._src.random.philox.masks import dropped
from jaxnpu._src.random.philox.permutation import permute
from jaxnpu._src.random.philox.target import PlannedDraw, Request
from jaxnpu._src.random.uint64 import U64
from jaxnpu._src.torch_device import memory, moves, programs
from jaxnpu._src.torch_device.aliases import read, write
from jaxnpu._src.torch_device.generators import UnknownDrawError, generator_of
from jaxnpu._src.torch_device.settings import SETTINGS

_SHORTEST = 4096  # elements that are drawn, since fewer take no less time
_LONGEST_PADDED = 1 << 22  # elements, far fewer than a block of the slice plan has
_MASK_BITS = 128  # a dropout mask is padded to a multiple of these
_WIDEST_VECTOR = 8  # elements that one thread of the 950's dropout serves at a time


@contextlib.contextmanager
def _planning() -> Iterator[None]:
    """The rules refuse what no source fixes, and bad arguments. The CPU's kernel then tells which it was."""
    if SETTINGS.chip.jit_compile:
        raise UnknownDrawError("with jit_compile on, the legacy kernels draw")
    try:
        with jax.enable_x64():
            yield
    except (ValueError, TypeError) as error:
        raise UnknownDrawError(error) from None


def _request(shape: tuple[int, ...], dtype: torch.dtype, strides: tuple[int, ...] | None = None) -> Request:
    return Request(parse_device(SETTINGS.chip), shape, parse_dtype(dtype), strides=strides)


def _padded(count: int) -> int:
    """The length of the vector that is drawn in place of `count` elements."""
    return programs.padded_length(count, least=_SHORTEST) if count <= _LONGEST_PADDED else count


def _reserved(given: torch.Generator | None, advance: int) -> State:
    """The generator's state for a draw, which it then steps past."""
    generator = generator_of(given)
    state = State(U64.of(generator.key), U64.of(generator.offset))
    generator.advance(advance)
    return state


def _sample(transform: Transform, state: State, mapping: Mapping, parameters: Any) -> jax.Array:
    return sample(transform, None, state, mapping, *parameters)


def _run(planned: PlannedDraw, state: State) -> np.ndarray:
    inputs = (state, planned.mapping, planned.parameters)
    with jax.enable_x64():
        return programs.run(_sample, planned.transform, *inputs, compiler_options=WIDE_VECTORS)


def _write_front(t: Tensor, values: np.ndarray) -> Tensor:
    return write(t, to_torch(values.reshape(-1)[: t.numel()]).view(t.shape))


def _fill(
    t: Tensor, generator: torch.Generator | None, plan: Callable[..., PlannedDraw], *given: Any
) -> Tensor:
    """Fills `t` by one of the functions of `planning`, which takes the `given` parameters."""
    with _planning():
        strides = None if t.is_contiguous() else t.stride()
        planned = plan(_request(tuple(t.shape), t.dtype, strides), *given)
        advance = planned.advance
        if t.numel() <= _LONGEST_PADDED:
            planned = plan(_request((_padded(t.numel()),), t.dtype), *given)
    return _write_front(t, _run(planned, _reserved(generator, advance)))


def uniform(
    t: Tensor, low: float = 0.0, high: float = 1.0, *, generator: torch.Generator | None = None
) -> Tensor:
    return _fill(t, generator, planning.plan_uniform, low, high)


def normal(
    t: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: torch.Generator | None = None
) -> Tensor:
    return _fill(t, generator, planning.plan_normal, mean, std)


def exponential(t: Tensor, rate: float = 1.0, *, generator: torch.Generator | None = None) -> Tensor:
    return _fill(t, generator, planning.plan_exponential, rate)


def integers(
    t: Tensor, low: int | None = None, high: int | None = None, *, generator: torch.Generator | None = None
) -> Tensor:
    return _fill(t, generator, planning.plan_randint, low, high)


def integers_below(t: Tensor, high: int, *, generator: torch.Generator | None = None) -> Tensor:
    return integers(t, 0, high, generator=generator)


def bernoulli(t: Tensor, p: float | Tensor = 0.5, *, generator: torch.Generator | None = None) -> Tensor:
    """These kernels ignore strides and never split a tensor, so even the advance is that of a vector."""
    length = _padded(t.numel())
    if isinstance(p, Tensor):  # one with no axes takes the kernel for a tensor too
        flat = to_numpy(read(p).to(torch.float32).expand(t.shape).flatten().clone())
        p = np.pad(flat, (0, length - flat.size))
    with _planning():
        planned = planning.plan_bernoulli(_request((length,), torch.bool), p)
    return _write_front(t, _run(planned, _reserved(generator, planned.advance)))


def _permute(tie_offset: int, state: State, mapping: Mapping) -> jax.Array:
    return permute(state, mapping, tie_offset)


def randperm(n: int, *, generator: torch.Generator | None = None, out: Tensor) -> Tensor:
    """The width of the keys depends on `n`, so each length has a program of its own."""
    with _planning():
        if n < 0:
            raise ValueError(f"n must not be negative, got {n}")
        planned = planning.plan_permutation(parse_device(SETTINGS.chip), n, np.dtype(np.int64))
    state = _reserved(generator, planned.advance)
    moves.resize(out, (n,))
    if n == 0:
        return out
    with jax.enable_x64():
        return _write_front(out, programs.run(_permute, planned.tie_offset, state, planned.mapping))


def _dropout(
    transform: Transform, state: State, mapping: Mapping, parameters: Any, x: Any, factor: Any
) -> Any:
    mask = _sample(transform, state, mapping, parameters)
    return dropped(x, mask, factor), mask


def dropout(x: Tensor, p: float) -> tuple[Tensor, Tensor]:
    """The result, and the mask as packed bits, for a `p` between 0 and 1."""
    count = x.numel()
    mask_bits = count + -count % _MASK_BITS
    with _planning():
        request = _request((count,), x.dtype)
        exact, _ = planning.plan_dropout(request, p)
        if device_spec(request.device).grid is None:  # the 910B draws the padding of its mask too
            drawn_bits = mask_bits
            length = _padded(mask_bits)
        else:  # the 950's threads serve as many neighbours as divide the length, so padding must keep that
            drawn_bits = count
            vector = math.gcd(count, _WIDEST_VECTOR)
            length = _padded(count) + vector % _WIDEST_VECTOR if count <= _LONGEST_PADDED else count
        planned, factor = planning.plan_dropout(_request((length,), x.dtype), p)

    values = np.pad(to_numpy(read(x).flatten().clone()), (0, length - count))
    inputs = (_reserved(None, exact.advance), planned.mapping, planned.parameters, values, factor)
    with jax.enable_x64():
        y, mask = programs.run(_dropout, planned.transform, *inputs, compiler_options=WIDE_VECTORS)
    packed = np.packbits(np.pad(mask[:drawn_bits], (0, mask_bits - drawn_bits)), bitorder="little")
    return memory.adopt(to_torch(y[:count]).view(x.shape)), memory.adopt(to_torch(packed))
