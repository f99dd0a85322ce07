"""Fused operators on the tensors of `torch.compile`, which have a shape and a type but no memory.

An operator that is no more than its function gets the shapes of its results from `jax.eval_shape`. Any other
may read values, write or draw, so it breaks the graph and then runs on the real tensors.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from jaxnpu._src.base.dtypes import element_type
from jaxnpu._src.ops.arguments import Kind, parameters_of
from jaxnpu._src.torch_device import internals
from jaxnpu._src.torch_device.fused.rows import Arguments, Fused
from jaxnpu._src.torch_device.settings import SETTINGS

_NOT_PLAIN = (Kind.ARRAYS, Kind.CACHE, Kind.WRITTEN, Kind.INTEGERS)


def call(row: Fused, arguments: Arguments) -> Any:
    """Passes a call on to the tracer, which stands below autograd."""
    kinds = [parameter.kind for parameter in parameters_of(row.function).values()]
    has_steps = row.prepare or row.finish or row.run or row.int64 or row.on_cpu
    if has_steps or any(kind in _NOT_PLAIN for kind in kinds):
        raise internals.UntraceableError(row.name)
    return _Traced.apply(row, list(arguments), *arguments.values())


class _Traced(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, row: Fused, names: list[str], *values: Any) -> Any:
        context.name = row.name
        arguments = dict(zip(names, values, strict=True))
        first = arguments.pop(row.parameters()[0].name)
        with internals.below_autograd():
            results = row.operator()(first, **arguments)
        if row.differentiable and isinstance(results, tuple):
            others = [result for place, result in enumerate(results) if place not in row.differentiable]
            context.mark_non_differentiable(*(result for result in others if result is not None))
        return results

    @staticmethod
    def backward(context: Any, *cotangents: Tensor) -> Any:
        """Only a back end that traces the backward pass comes here. Dynamo then runs the frame eagerly."""
        raise internals.UntraceableError(f"the gradient of {context.name}")


def blank_results(row: Fused, *args: Any, **kwargs: Any) -> Any:
    """The kernel for tensors without memory. Asking for a symbolic size fixes it for this graph."""
    import jax  # here, so that only a program that compiles these operators loads it

    names = [parameter.name for parameter in row.parameters()]
    arguments = dict(zip(names, args, strict=False), **kwargs)
    tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
    options = {name: value for name, value in arguments.items() if name not in tensors}
    if "chip" in parameters_of(row.function):
        options["chip"] = SETTINGS.chip

    def function(arrays: Arguments) -> Any:
        return row.function(arrays.pop(names[0]), **arrays, **options)

    try:
        shapes = {
            name: jax.ShapeDtypeStruct(tuple(map(int, t.shape)), element_type(t.dtype).dtype)
            for name, t in tensors.items()
        }
        results = jax.eval_shape(function, shapes)
    except (ValueError, TypeError, NotImplementedError) as error:  # the real call will say what is wrong
        raise internals.UntraceableError(f"{row.name} ({error})") from None
    return jax.tree.map(functools.partial(_blank, tensors[names[0]]), results)


def _blank(beside: Tensor, result: Any) -> Tensor:
    return beside.new_empty(result.shape, dtype=getattr(torch, element_type(result.dtype).name))
