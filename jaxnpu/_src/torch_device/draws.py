"""The modelled random operators. JAX is loaded by the first draw."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jaxnpu._src.base.arrays import to_numpy, to_torch
from jaxnpu._src.random.devices import DEVICES, device_spec
from jaxnpu._src.torch_device import internals, memory, moves
from jaxnpu._src.torch_device.fallback import run_on_cpu
from jaxnpu._src.torch_device.generators import generator_of
from jaxnpu._src.torch_device.internals import Kernel
from jaxnpu._src.torch_device.state import STATE, count_unmodelled

Draw = Callable[[Any], tuple[Any, Any]]  # from a `Philox` to its values and the next `Philox`
_MASK_BITS = 128


class _UnknownDrawError(Exception):
    """No source fixes this draw, or its arguments are bad. The CPU's kernel tells which."""


def _is_flat() -> bool:
    """Whether a value depends only on its place, and not on the size of its tensor."""
    name = f"Ascend{STATE.chip.name}"
    return name in DEVICES and device_spec(name).grid is None


def _length(count: int) -> int:
    """A flat stream is drawn in few lengths, since each costs a compilation."""
    return max(4096, 1 << (count - 1).bit_length()) if count <= 2**22 else count


def _drawn(draw: Draw, given: torch.Generator | None) -> Any:
    import jax

    from jaxnpu._src.random.philox.generator import Philox

    generator = generator_of(given)
    try:
        with jax.enable_x64():
            values, after = draw(Philox(generator.key, generator.offset, STATE.chip))
    except (ValueError, TypeError) as error:
        raise _UnknownDrawError(error) from None
    generator.offset = after.offset
    return values


def _fill(
    t: Tensor,
    generator: torch.Generator | None,
    draw: Callable[..., tuple[Any, Any]],
    *,
    strided: bool = True,
) -> Tensor:
    """`draw` takes the generator, a shape, and perhaps strides."""
    shape = (_length(t.numel()),) if _is_flat() else tuple(t.shape)
    options = {"strides": t.stride()} if strided and not (_is_flat() or t.is_contiguous()) else {}
    values = np.asarray(_drawn(lambda gen: draw(gen, shape, **options), generator))
    return memory.write(t, to_torch(values.reshape(-1)[: t.numel()]).view(t.shape))


def _of_type(method: str, *defaults: float) -> Kernel:
    def kernel(t: Tensor, *given: float, generator: torch.Generator | None = None) -> Tensor:
        parameters = (*given, *defaults[len(given) :])
        return _fill(
            t, generator, lambda gen, shape, **more: getattr(gen, method)(shape, t.dtype, *parameters, **more)
        )

    return kernel


def _random(
    t: Tensor, low: int | None, high: int | None = None, *, generator: torch.Generator | None = None
) -> Tensor:
    return _fill(t, generator, lambda gen, shape, **more: gen.randint(shape, low, high, t.dtype, **more))


def _bernoulli(t: Tensor, p: float | Tensor = 0.5, *, generator: torch.Generator | None = None) -> Tensor:
    if isinstance(p, Tensor):
        if _is_flat():  # a tensor with no axes takes this kernel too
            raise _UnknownDrawError("its kernel for a tensor of probabilities is not public")
        p = to_numpy(memory.read(p).to(torch.float32, copy=True))
    return _fill(t, generator, lambda gen, shape: gen.bernoulli(p, shape), strided=False)


def _randperm(n: int, *, generator: torch.Generator | None = None, out: Tensor) -> Tensor:
    values = _drawn(lambda gen: gen.permutation(n, "int64"), generator)
    return memory.write(moves.resize(out, (n,)), to_torch(np.asarray(values)))


def _native_dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """As on the device, the mask is packed bits unless nothing is drawn."""
    if train is False or p in (0, 1):
        kept = train is False or p == 0
        return x.clone() if kept else torch.zeros_like(x), torch.full_like(x, kept, dtype=torch.bool)
    values, count = to_numpy(memory.read(x).flatten().clone()), x.numel()
    whole = count + -count % _MASK_BITS
    if _is_flat():  # the 910B draws the mask's padding too
        values = np.pad(values, (0, _length(whole) - count))
    y, mask = map(np.asarray, _drawn(lambda gen: gen.dropout(values, p), None))
    packed = np.packbits(np.pad(mask, (0, _MASK_BITS))[:whole], bitorder="little")
    return memory.adopt(to_torch(y[:count]).view(x.shape)), memory.adopt(to_torch(packed))


def _unpacked(mask: Tensor, shape: torch.Size) -> Tensor:
    if (flags := memory.read(mask)).dtype == torch.bool:
        return flags
    bits = np.unpackbits(to_numpy(flags.clone()), count=shape.numel(), bitorder="little")
    return to_torch(bits.view(np.bool_)).view(shape)


def _native_dropout_backward(gradient: Tensor, mask: Tensor, scale: float) -> Tensor:
    return memory.adopt(memory.read(gradient) * _unpacked(mask, gradient.shape) * scale)


class _Dropout(torch.autograd.Function):
    """PyTorch's own second derivative would read the packed mask as booleans."""

    @staticmethod
    def forward(context: Any, x: Tensor, p: float) -> Tensor:
        y, mask = torch.native_dropout(x, p, True)
        context.save_for_backward(mask)
        context.scale = 1 / (1 - p)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (mask,) = context.saved_tensors
        flags = memory.adopt(_unpacked(mask, gradient.shape).clone())
        return torch.ops.aten.native_dropout_backward(gradient, flags, context.scale), None


def _dropout(x: Tensor, p: float, train: bool) -> Tensor:
    if not 0 <= p <= 1:
        raise RuntimeError(f"dropout probability has to be between 0 and 1, but got {p}")
    if p == 0 or not train or not x.numel():
        return x
    return x * 0 if p == 1 else _Dropout.apply(x, p)


def _dropout_in_place(x: Tensor, p: float, train: bool) -> Tensor:
    return x if (y := _dropout(x, p, train)) is x else x.copy_(y)


def _or_on_cpu(name: str, kernel: Kernel) -> Kernel:
    operator, short = internals.operator_named(name), name.partition(".")[0]

    @functools.wraps(kernel)
    def tried(*args: Any, **kwargs: Any) -> Any:
        try:
            result = kernel(*args, **kwargs)
        except _UnknownDrawError as error:
            count_unmodelled(short, f" here ({error})")
        else:
            STATE.modelled[short] += 1
            return result
        return run_on_cpu(operator, args, kwargs)

    return tried


_DRAWS: dict[str, Kernel] = {
    "uniform_": _of_type("uniform", 0.0, 1.0),
    "normal_": _of_type("normal", 0.0, 1.0),
    "exponential_": _of_type("exponential", 1.0),
    "random_": lambda t, **options: _random(t, None, **options),
    "random_.to": lambda t, high, **options: _random(t, 0, high, **options),
    "random_.from": _random,
    "bernoulli_.float": _bernoulli,
    "bernoulli_.Tensor": _bernoulli,
    "randperm.generator_out": _randperm,
    "native_dropout": _native_dropout,
}
COUNTING_THEMSELVES = {name: _or_on_cpu(name, kernel) for name, kernel in _DRAWS.items()}
KERNELS: dict[str, Kernel] = {"native_dropout_backward": _native_dropout_backward}
COMPOSITES: dict[str, Kernel] = {"dropout": _dropout, "dropout_": _dropout_in_place}
