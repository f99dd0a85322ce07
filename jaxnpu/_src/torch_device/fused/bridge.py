"""Runs a function of `npu.ops` on the device's tensors.

A forward call runs the function in NumPy, on the device's own memory, so it needs no JAX and no compiler.
A backward call is `jax.vjp` of the same function, compiled among the device's bounded programs.
Only the recurrent operators go another way, which is in `recurrent.py`.
"""

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from jaxnpu._src.ops.arguments import Kind, parameters_of
from jaxnpu._src.ops.checks import either
from jaxnpu._src.torch_device import internals, programs
from jaxnpu._src.torch_device.aliases import read
from jaxnpu._src.torch_device.devices import guarded, is_npu
from jaxnpu._src.torch_device.fallback import check_on_device
from jaxnpu._src.torch_device.fused import traced
from jaxnpu._src.torch_device.fused.arrays import OnDevice, as_array, as_tensor
from jaxnpu._src.torch_device.fused.rows import Arguments, Fused
from jaxnpu._src.torch_device.internals import Kernel
from jaxnpu._src.torch_device.memory import numpy_type
from jaxnpu._src.torch_device.record import count_modelled
from jaxnpu._src.torch_device.refusals import checked
from jaxnpu._src.torch_device.settings import SETTINGS
from jaxnpu._src.torch_device.turns import in_turn


def kernel_of(row: Fused) -> Kernel:
    """What PyTorch calls for the row's operator, with or without autograd."""
    parameters = row.parameters()
    names = [parameter.name for parameter in parameters]
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    takes_chip = "chip" in parameters_of(row.function)
    results = row.results()
    returned = [place for place, result in enumerate(results) if row.returns(result)]
    operator_name, _, _ = row.name.partition(".")

    def kernel(*args: Any, **kwargs: Any) -> Any:
        arguments = defaults | dict(zip(names, args, strict=False)) | kwargs
        if any(map(internals.is_traced, _tensors([*args, *kwargs.values()]))):
            return traced.call(row, arguments)
        if takes_chip:
            arguments["chip"] = SETTINGS.chip
        _check_chip(row)
        count_modelled(operator_name)
        _check_devices(row, arguments)
        try:
            values = row.run(arguments) if row.run else _run(row, arguments)
        except (ValueError, TypeError) as error:  # a device refuses with RuntimeError
            raise RuntimeError(f"{operator_name}: {error}") from None
        except NotImplementedError as error:
            raise NotImplementedError(f"{operator_name}: {error}") from None
        if len(returned) > 1:
            return tuple(values[place] for place in returned)
        return values[returned[0]] if returned else None

    in_schema = ["self" if each.kind is each.POSITIONAL_ONLY else each.name for each in parameters]
    return checked(row.name, in_schema, kernel, has_graph=True)


def _tensors(value: Any) -> Iterator[Tensor]:
    """The tensors in a value, or in its lists."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from _tensors(each)


def _check_chip(row: Fused) -> None:
    if row.chips and SETTINGS.chip.name not in row.chips:
        raise NotImplementedError(
            f"{row.name} is not modelled for the {SETTINGS.chip.name}: upstream shows it only on the "
            f"{either(row.chips)}"
        )


def _check_devices(row: Fused, arguments: Arguments) -> None:
    on_cpu = row.on_cpu_for(SETTINGS.chip.name)
    for name, value in arguments.items():
        if name not in on_cpu:
            check_on_device(row.name, _tensors(value))
        elif is_npu(value):
            raise RuntimeError(
                f"{row.name} takes {name} on the CPU, but it is on {value.device}; pass {name}.cpu()"
            )


def _run(row: Fused, arguments: Arguments) -> list[Any]:
    """The function's results on the device, recorded by autograd if any argument asks for that."""
    if row.prepare:
        row.prepare(arguments)
    tensors = list(_tensors(list(arguments.values())))
    if not (torch.is_grad_enabled() and any(t.requires_grad for t in tensors)):
        return _forward(row, arguments)
    # Autograd takes and gives only flat tensors, so the results are put back into their lists.
    results: list[Any] = []
    recorded = iter(_Recorded.apply(row, arguments, results, *tensors))
    return _mapped(lambda _: next(recorded), results)


def _mapped(function: Callable[[Tensor], Any], value: Any) -> Any:
    """A value with the function's result for each tensor in it, or in its lists."""
    if isinstance(value, Tensor):
        return function(value)
    return [_mapped(function, each) for each in value] if isinstance(value, list) else value


def _call(function: Callable[..., Any], arguments: Arguments) -> list[Any]:
    """The results of a function of `npu.ops`, as a list. Its first parameter may be positional only."""
    first = next(iter(parameters_of(function)))
    others = {name: value for name, value in arguments.items() if name != first}
    results = function(arguments[first], **others)
    return list(results) if isinstance(results, tuple) else [results]


@in_turn
def _forward(row: Fused, arguments: Arguments) -> list[Any]:
    lowered = {}
    for name, value in arguments.items():
        is_stored = parameters_of(row.function)[name].kind in (Kind.CACHE, Kind.WRITTEN)
        if is_stored and value is not None:
            lowered[name] = OnDevice(value)
        else:
            lowered[name] = _mapped(lambda t: as_array(read(t)), value)
    results = _call(row.function, lowered)
    for place in row.int64:
        results[place] = results[place].astype(np.int64)
    results = [_raised(result) for result in results]
    if row.finish:
        row.finish(results, arguments)
    return results


def _raised(result: Any) -> Any:
    if isinstance(result, list):
        return [_raised(each) for each in result]
    if isinstance(result, OnDevice):
        return result.tensor
    return result if result is None or isinstance(result, int) else as_tensor(result)


class _Derivative(NamedTuple):
    """What a backward program depends on beside its shapes.

    Attributes:
      function: the operator.
      results: the places of the results that have gradients.
      options: the arguments that are no arrays, as pairs of a name and a value.
    """

    function: Callable[..., Any]
    results: tuple[int, ...]
    options: tuple[tuple[str, Hashable], ...]


def _pull_back(derivative: _Derivative, wanted: Arguments, others: Arguments, cotangents: list[Any]) -> Any:
    """The gradient of each `wanted` array, from those of the results."""
    import jax

    def differentiable_results(wanted: Arguments) -> list[Any]:
        results = _call(derivative.function, dict(derivative.options) | others | wanted)
        return [results[place] for place in derivative.results]

    _, pull_back = jax.vjp(differentiable_results, wanted)
    (gradients,) = pull_back(cotangents)
    return gradients


class _Recorded(torch.autograd.Function):
    """One call in autograd's graph. An operator that has gradients takes and gives no lists of tensors."""

    @staticmethod
    def forward(context: Any, row: Fused, arguments: Arguments, results: list[Any], *tensors: Tensor) -> Any:
        """Puts the function's results into `results`, and returns the tensors among them."""
        results += _forward(row, arguments)
        context.row = row
        if row.differentiable:
            context.save_for_backward(*tensors)
            context.names = [name for name, value in arguments.items() if isinstance(value, Tensor)]
            context.rest = {name: value for name, value in arguments.items() if name not in context.names}
            others = [result for place, result in enumerate(results) if place not in row.differentiable]
            context.mark_non_differentiable(*_tensors(others))
            context.set_materialize_grads(False)
            context.zeros = [_zeros_for(results[place]) for place in row.differentiable]
        return tuple(_tensors(results))

    @staticmethod
    @guarded
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        row = context.row
        if not row.differentiable:
            raise RuntimeError(f"the derivative of {row.name} is not implemented, here as on an NPU")
        arrays = dict(zip(context.names, map(_for_jax, context.saved_tensors), strict=True))
        needed = context.needs_input_grad[-len(context.names) :]
        wanted = {name: arrays.pop(name) for name, asks in zip(context.names, needed, strict=True) if asks}
        options = []
        for name, value in context.rest.items():
            if value is not None and parameters_of(row.function)[name].kind is Kind.INTEGERS:
                arrays[name] = np.array(value, np.int32)  # data, so that other lengths need no new program
            elif isinstance(value, np.ndarray):  # from the row's `prepare`
                arrays[name] = value
            else:
                options.append((name, tuple(value) if isinstance(value, list) else value))
        given = [
            zeros() if cotangents[place] is None else _for_jax(cotangents[place])
            for place, zeros in zip(row.differentiable, context.zeros, strict=True)
        ]
        derivative = _Derivative(row.function, row.differentiable, tuple(options))
        gradients = programs.run(_pull_back, derivative, wanted, arrays, given)
        return (
            None,
            None,
            None,
            *(as_tensor(gradients[name]) if name in wanted else None for name in context.names),
        )


def _zeros_for(t: Tensor) -> Callable[[], np.ndarray]:
    """What makes the gradient of a result that the loss did not use."""
    return functools.partial(np.zeros, tuple(t.shape), numpy_type(t.dtype))


def _for_jax(t: Tensor) -> np.ndarray:
    """A copy, since JAX may share what it is given. Indices are narrowed, since its x64 mode may be off."""
    array = as_array(read(t.detach()))
    if array.dtype != np.int64:
        return array.copy()
    # They saturate, since the type's largest value marks a token that is dropped.
    int32 = np.iinfo(np.int32)
    return array.clip(int32.min, int32.max).astype(np.int32)
