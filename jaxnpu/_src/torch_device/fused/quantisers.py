"""The rows for quantisers, with the formats of their results and what only some chips take."""

from typing import Any

import torch

from jaxnpu._src.base.caller import warn
from jaxnpu._src.formats.ids import NZ_FAMILY, Format
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.ops import quantisers
from jaxnpu._src.ops.codes import INT4_PER_WORD
from jaxnpu._src.placement.copies import place_packed
from jaxnpu._src.placement.descriptor import Placement, exact_descriptor
from jaxnpu._src.torch_device import memory
from jaxnpu._src.torch_device.aliases import read
from jaxnpu._src.torch_device.fused.rows import Arguments, Fused
from jaxnpu._src.torch_device.settings import SETTINGS


def _is_950() -> bool:
    return SETTINGS.chip.name == "950"


def _check_scales_to_pack(arguments: Arguments) -> None:
    scale = arguments["scale"]
    if scale.dim() == 2 and len(scale) > 1 and not _is_950():
        raise ValueError(f"scale must be [N] or [1, N] on the {SETTINGS.chip.name}, got {list(scale.shape)}")


def _check_weight_to_pack(arguments: Arguments) -> None:
    weight = arguments["weight"]
    if not weight.is_contiguous():
        raise ValueError(f"weight must be contiguous, got strides {weight.stride()}; call .contiguous()")
    if _is_950():
        return
    if weight.dtype == torch.float32:
        raise TypeError(f"weight must be int32 on the {SETTINGS.chip.name}; only the 950 packs float32")
    is_tiled = memory.placement_of(weight).descriptor.format in NZ_FAMILY
    if is_tiled and weight.dim() == 3 and len(weight) > 1:  # op-plugin would write past its buffer
        raise ValueError(f"only the 950 packs several matrices in FRACTAL_NZ, got shape {list(weight.shape)}")


def _place_packed_weight(results: list[Any], arguments: Arguments) -> None:
    """Gives the words the shape and the tiles of op-plugin's ConvertWeightToINT4PackKernelNpuOpApi.cpp."""
    (words,) = results
    if words.dim() == 3 and not _is_950():
        if len(words) > 1:
            warn(
                f"on the {SETTINGS.chip.name}, npu_convert_weight_to_int4pack returns only the first of "
                f"these {len(words)} matrices; pack weight.flatten(0, 1)",
                SETTINGS.torch_folder,
            )
        words = memory.adopt(read(words)[0].clone())
    source = memory.placement_of(arguments["weight"])
    if source.descriptor.format in NZ_FAMILY:
        words = memory.allocate(_tiles_of_words(source, words), words.dtype, read(words))
    results[0] = words


def _tiles_of_words(weight: Placement, words: torch.Tensor) -> Placement:
    shape = tuple(words.shape)
    dtype = memory.numpy_type(words.dtype)
    if _is_950() and weight.descriptor.format is Format.FRACTAL_NZ:
        # It packs each row of a tile where it lies, and keeps the format's name.
        layout = Layout(Format.FRACTAL_NZ, c0=weight.descriptor.storage_sizes[-1] // INT4_PER_WORD)
        return Placement.whole(exact_descriptor(shape, layout, dtype))
    return place_packed(weight, shape, dtype)


ROWS = (
    Fused(quantisers.trans_quant_param, prepare=_check_scales_to_pack),
    Fused(quantisers.convert_weight_to_int4pack, prepare=_check_weight_to_pack, finish=_place_packed_weight),
)
