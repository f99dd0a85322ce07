"""What only the device has of the operators for inference: checks, the forms with `out=`, and workspaces."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from jaxnpu._src.formats.ids import Format
from jaxnpu._src.ops.arguments import Array, Arrays
from jaxnpu._src.ops.checks import check_shape, check_type
from jaxnpu._src.torch_device.aliases import write
from jaxnpu._src.torch_device.fused.rows import Arguments
from jaxnpu._src.torch_device.fused.spellings import with_parameters_of
from jaxnpu._src.torch_device.memory import placement_of
from jaxnpu._src.torch_device.record import warn
from jaxnpu._src.torch_device.settings import SETTINGS

_OUT_NAMES = ("attention_out", "softmax_lse")


def refuse_float32(arguments: Arguments) -> None:
    """The function takes it, but ATB's kernel does not."""
    if arguments["query"].dtype == torch.float32:
        raise TypeError("query must be float16 or bfloat16, got float32")


def check_mask_is_tiled(arguments: Arguments) -> None:
    format = placement_of(arguments["mask"]).descriptor.format
    if format is not Format.FRACTAL_NZ:
        raise ValueError(f"mask must be in FRACTAL_NZ, got {format.name}; pass npu_format_cast(mask, 29)")


def check_mask_is_plain(arguments: Arguments) -> None:
    descriptor = placement_of(arguments["mask"]).descriptor
    if descriptor.is_internal:
        raise ValueError(f"mask must be in ND, got {descriptor.format.name}; pass npu_format_cast(mask, 2)")


def warn_on_310p(arguments: Arguments) -> None:
    """The sources disagree about `npu_top_k_top_p`: a server calls it on that chip all the same."""
    if SETTINGS.chip.name == "310P":
        warn("CANN lists no kernel of npu_top_k_top_p for the 310P, so a card may refuse it")


def with_out(function: Callable[..., Any]) -> Callable[..., Any]:
    """The overload `out=[attention_out, softmax_lse]`. It only checks them, and `write_out` fills them."""

    @with_parameters_of(function)
    def overload(
        *args: Any, workspace: Array | None = None, out: Arrays, **kwargs: Any
    ) -> tuple[Array, Array]:
        if len(out) != len(_OUT_NAMES):
            raise ValueError(f"out must be [attention_out, softmax_lse], got {len(out)} tensors")
        results = function(*args, **kwargs)
        for name, target, result in zip(_OUT_NAMES, out, results, strict=True):
            if result.size:  # without its flag, any softmax_lse will do
                check_type(target, name, (result.dtype,))
                check_shape(target, name, result.shape)
        return results

    return overload


def write_out(results: list[Any], arguments: Arguments) -> None:
    for target, result in zip(arguments["out"], results, strict=True):
        if result.numel():
            write(target, result)
            torch.autograd.graph.increment_version(target)
    results[:] = arguments["out"]


def workspace_of(function: Callable[..., Any]) -> Callable[..., Any]:
    """The operator that allocates another's scratch memory. None is needed here, unlike on a card."""

    @with_parameters_of(function, without=["workspace"])
    def workspace(*args: Any, **kwargs: Any) -> Array:
        return np.zeros(0, np.uint8)

    return workspace
