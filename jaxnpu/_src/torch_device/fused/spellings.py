"""For operators that only the device has, and whose long signature is nearly that of one in `npu.ops`."""

import inspect
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from jaxnpu._src.ops.arguments import Array

_Function = TypeVar("_Function", bound=Callable[..., Any])


def with_parameters_of(
    model: Callable[..., Any], *, without: Collection[str] = (), as_tensors: Collection[str] = ()
) -> Callable[[_Function], _Function]:
    """Gives a function the model's parameters, from which its schema is made.

    The function takes them as `*args` and `**kwargs`. Its own keyword-only parameters follow the model's, and
    its results are its own.

    Args:
      model: an operator in `npu.ops`.
      without: parameters to leave out.
      as_tensors: parameters that are optional tensors here.
    """
    borrowed = [
        parameter.replace(annotation=Array | None, default=None) if name in as_tensors else parameter
        for name, parameter in inspect.signature(model).parameters.items()
        if name not in without
    ]

    def sign(function: _Function) -> _Function:
        own = inspect.signature(function)
        added = [each for each in own.parameters.values() if each.kind is each.KEYWORD_ONLY]
        function.__signature__ = own.replace(parameters=borrowed + added)  # type: ignore[attr-defined]
        return function

    return sign
