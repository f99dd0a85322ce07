"""Turns the arguments of a call into a question for the support table.

A false alarm is the worse fault. So whatever a row of the table does not cover is asked with no type.
"""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from jaxnpu._src.formats.ids import Format
from jaxnpu._src.support import lookup
from jaxnpu._src.support.lookup import Support
from jaxnpu._src.torch_device import internals
from jaxnpu._src.torch_device.buffers import Buffer
from jaxnpu._src.torch_device.devices import is_npu
from jaxnpu._src.torch_device.settings import SETTINGS

Arguments = dict[str, Any]  # by their names in the schema. Those left at their defaults may be missing

_NUMBERS = (bool, int, float, complex)  # in the order of promotion
_data_names = functools.cache(lookup.data_arguments)


class Question(NamedTuple):
    """The arguments of `lookup.ask` that depend on the call."""

    dtype: torch.dtype | None
    tiled: bool = False
    rank: int | None = None


def better_types(overload: str, arguments: Arguments) -> tuple[str, ...]:
    """The types in which a call that is refused would pass. There are none if its type is not at fault."""
    passing = lookup.passing_types(overload, SETTINGS.chip)
    data = (_listed(arguments.get(name)) for name in _data_names(overload))
    given = {_name(t.dtype) for tensors in data for t in tensors if is_npu(t)}
    return () if given.issubset(passing) else passing


@functools.cache
def _name(dtype: torch.dtype | None) -> str | None:
    return None if dtype is None else str(dtype).removeprefix("torch.")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def ask(overload: str, question: Question) -> Support:
    chip = SETTINGS.chip
    dtype, tiled, rank = question
    return lookup.ask(overload, _name(dtype), chip, tiled=tiled, rank=rank, jit_compile=chip.jit_compile)


def _buffer(t: Tensor) -> Buffer | None:
    """None is for the tensors of `torch.compile` and `torch.func`, which have no memory of their own."""
    return getattr(t.untyped_storage(), "npu_buffer", None) if internals.has_storage(t) else None


def question_about(overload: str, arguments: Arguments) -> Question | None:
    """Describes a call by its tensors on the device. This runs for every call, so it makes one pass."""
    data_names = _data_names(overload)
    data = []
    tiled = False
    is_covered = arguments.get("dtype") is None or not data_names
    for name, value in arguments.items():
        for t in value if isinstance(value, list) else (value,):
            if not isinstance(t, Tensor):
                continue
            if t.is_cpu:
                is_covered = is_covered and t.numel() > 0
                continue
            buffer = _buffer(t)
            if buffer is None:
                return None
            tiled = tiled or buffer.is_tiled
            # On the card this tensor may be tiled, and then other kernels run.
            may_be_tiled = buffer.is_guess and SETTINGS.chip.allow_internal_format
            if may_be_tiled or (not t.numel() and name not in internals.out_arguments(overload)):
                is_covered = False
            if name in data_names:
                data.append(t)
    if not is_covered:
        return Question(None, tiled)
    if not data_names:
        return Question(_type_of_result(arguments), tiled)
    if not data or any(t.dtype != data[0].dtype for t in data):
        return Question(None, tiled)
    return Question(data[0].dtype, tiled, data[0].dim())


def _type_of_result(arguments: Arguments) -> torch.dtype | None:
    """That of a factory, unless it follows from the values that the result is filled with."""
    if arguments.get("dtype"):
        return arguments["dtype"]
    if isinstance(arguments.get("self"), Tensor):
        return arguments["self"].dtype
    is_plain_factory = "size" in arguments and "fill_value" not in arguments
    return torch.get_default_dtype() if is_plain_factory else None


def by_the_table(overload: str, arguments: Arguments, question: Question) -> Support:
    data_names = _data_names(overload)
    if not data_names:
        return if_allocated(question.dtype, ask(overload, question))
    if question.dtype and len(data_names) > 1:
        on_host = [name for name in data_names if _is_on_host(arguments.get(name))]
        if on_host:
            return _with_scalar(overload, arguments, question, on_host)
    return ask(overload, question)


def _is_on_host(value: Any) -> bool:
    """Whether a data argument is a number or a CPU tensor."""
    return value.is_cpu if isinstance(value, Tensor) else isinstance(value, _NUMBERS)


def if_allocated(dtype: torch.dtype | None, otherwise: Support) -> Support:
    """The refusal to allocate a result of this type, if there is one."""
    if dtype is None or not dtype.is_complex:
        return otherwise
    allocation = ask("empty_strided", Question(dtype))
    return allocation if allocation.verdict == "refused" else otherwise


def _with_scalar(overload: str, arguments: Arguments, question: Question, on_host: list[str]) -> Support:
    """For `t + 1`, the card runs the kernel of `add.Tensor` or of `add.Scalar`. So both must agree."""
    first, *others = _data_names(overload)
    is_tensor_and_scalar = ".Tensor" in overload and len(others) == 1 and on_host == others
    # A scalar of a higher kind promotes the tensor.
    if is_tensor_and_scalar and _kind(arguments[others[0]]) <= _kind(arguments[first]):
        for_tensor = ask(overload, question)
        for_scalar = ask(overload.replace(".Tensor", ".Scalar"), question)
        if for_tensor.verdict == for_scalar.verdict:
            return for_tensor
    return ask(overload, Question(None, question.tiled))


def _kind(value: Tensor | complex) -> int:
    of: torch.dtype | type = value.dtype if isinstance(value, Tensor) else type(value)
    return _kind_of_type(of)


@functools.cache
def _kind_of_type(of: torch.dtype | type) -> int:
    """Orders types as promotion does: booleans, integers, floats, complex numbers."""
    if isinstance(of, torch.dtype):
        return (of != torch.bool) + of.is_floating_point + 2 * of.is_complex
    return next(place for place, kind in enumerate(_NUMBERS) if issubclass(of, kind))


def format_if_tiled(t: Tensor) -> Format | None:
    buffer = _buffer(t)
    return buffer.descriptor.format if buffer and buffer.descriptor and buffer.is_tiled else None
