"""Runs the recurrent functions of `npu.ops`, which need JAX, on padded shapes (see `padded.py`)."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from jaxnpu._src.formats.ids import Format
from jaxnpu._src.ops import recurrent
from jaxnpu._src.torch_device import memory, padded
from jaxnpu._src.torch_device.aliases import read
from jaxnpu._src.torch_device.fused.arrays import as_array
from jaxnpu._src.torch_device.fused.rows import Arguments
from jaxnpu._src.torch_device.padded import Axes
from jaxnpu._src.torch_device.record import warn

_UNREAD_TENSOR = ()  # stands in for one, whose shape would otherwise be part of a program


@dataclass(frozen=True)
class _Operator:
    """A function of `npu.ops`, with the names of the arrays that it gets and its other arguments."""

    function: Callable[..., tuple[Any, ...]]
    names: tuple[str, ...]
    options: tuple[tuple[str, Hashable], ...]

    def __call__(self, *arrays: Any) -> tuple[Any, ...]:
        return self.function(**dict(zip(self.names, arrays, strict=True)), **dict(self.options))


def _run(
    function: Callable[..., tuple[Any, ...]],
    arguments: Arguments,
    axes: dict[str, Axes],
    formats: list[Format],
    *,
    with_gradient: int,
) -> tuple[Tensor, ...]:
    """The results, in the formats that the card allocates. `axes` has the arguments that are padded."""
    tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
    options = tuple((name, value) for name, value in sorted(arguments.items()) if name not in tensors)
    names = tuple(sorted(tensors))
    call = padded.Call(
        _Operator(function, names, options),
        padded.Sizes.of(tensors["input"], axes["input"]),
        input_axes=tuple(axes.get(name, Axes.NEITHER) for name in names),
        result_axes=(axes["input"],) * len(formats),
        with_gradient=with_gradient,
        formats=tuple(formats),
    )
    return call.run(*(tensors[name] for name in names))


def _format_of(t: Tensor) -> Format:
    return memory.placement_of(t).descriptor.format


def run_lstm(arguments: Arguments) -> tuple[Tensor, ...]:
    _warn_of_unread("npu_lstm", arguments)
    x = arguments["input"]
    if arguments["flag_seq"]:
        recurrent.check_mask_values(as_array(read(arguments["seq_mask"].detach())))
        mask = {"seq_mask": arguments["seq_mask"].detach()}
    elif arguments["direction"]:
        # In reverse the added steps come first, so the zeros that pad a mask must make them idle.
        shape = (*x.shape[:2], arguments["bias"].numel() // recurrent.LSTM_GATES)
        mask = {"seq_mask": torch.ones(shape, dtype=torch.float16, device="cpu"), "flag_seq": True}
    else:
        mask = {"seq_mask": _UNREAD_TENSOR}

    axes = {"input": Axes.STEPS_AND_BATCH, "seq_mask": Axes.STEPS_AND_BATCH, "h": Axes.BATCH, "c": Axes.BATCH}
    of_gates = Format.FRACTAL_NZ if arguments["train"] else Format.ND
    formats = [_format_of(x)] * 3 + [of_gates] * 5
    results = _run(recurrent.lstm, arguments | recurrent.UNREAD | mask, axes, formats, with_gradient=3)
    if results[0].grad_fn:
        results[0].grad_fn.register_prehook(functools.partial(_as_on_the_card, "npu_lstm"))
        if arguments["flag_seq"] or arguments["direction"] or not arguments["train"]:
            results[0].grad_fn.register_prehook(_warn_of_true_gradient)
    return results


def run_lstm_cell(arguments: Arguments) -> tuple[Tensor, ...]:
    axes = dict.fromkeys(("input", "h", "c"), Axes.BATCH)
    formats = [_format_of(arguments["input"])] * 3 + [Format.FRACTAL_NZ] * 5
    return _run(recurrent.lstm_cell, arguments, axes, formats, with_gradient=3)


def run_gru(arguments: Arguments) -> tuple[Tensor, ...]:
    _warn_of_unread("npu_gru", arguments)
    unread = recurrent.UNREAD | {"seq_length": _UNREAD_TENSOR, "train": True}
    axes = {"input": Axes.STEPS_AND_BATCH, "hx": Axes.BATCH}
    formats = [Format.FRACTAL_NZ, Format.ND] + [Format.FRACTAL_NZ] * 4
    results = _run(recurrent.gru, arguments | unread, axes, formats, with_gradient=2)
    if results[0].grad_fn:
        results[0].grad_fn.register_prehook(functools.partial(_as_on_the_card, "npu_gru"))
    return results


def _warn_of_unread(operator: str, arguments: Arguments) -> None:
    for name, value in recurrent.UNREAD.items():
        if arguments[name] != value:
            warn(f"{operator} ignores {name}={arguments[name]}, as on an NPU")


def _as_on_the_card(operator: str, cotangents: tuple[Tensor | None, ...]) -> tuple[Tensor | None, ...]:
    """torch_npu's backward pass takes the gradient of y at every step, but of h and c only at the last."""
    of_y, *of_states = cotangents
    return of_y, *(None if t is None else _only_last_step(operator, t) for t in of_states)


def _only_last_step(operator: str, cotangent: Tensor) -> Tensor:
    values = read(cotangent.detach())
    if not values[:-1].any():
        return cotangent
    warn(f"{operator} drops the gradients of its states at all steps but the last, as on an NPU; use y")
    kept = torch.zeros_like(values)
    kept[-1] = values[-1]
    return memory.adopt(kept)


def _warn_of_true_gradient(_: object) -> None:
    warn(
        "an NPU's backward pass of npu_lstm knows nothing of direction or seq_mask, and reads gates that "
        "only train=True writes; these are the true gradients"
    )
