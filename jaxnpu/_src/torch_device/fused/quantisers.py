"""The formats of the quantisers' results, and what only some chips take."""

from typing import Any

import numpy as np
import torch

from jaxnpu._src.base.caller import warn
from jaxnpu._src.formats.ids import NZ_FAMILY, Format
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.ops.arguments import as_element_type
from jaxnpu._src.ops.checks import check_shape
from jaxnpu._src.ops.codes import FLOAT8, INT4, INT4_PER_WORD
from jaxnpu._src.placement.allocation import place_inheriting
from jaxnpu._src.placement.copies import place_packed
from jaxnpu._src.placement.descriptor import Placement, exact_descriptor
from jaxnpu._src.torch_device import memory
from jaxnpu._src.torch_device.aliases import read
from jaxnpu._src.torch_device.fused.rows import Arguments
from jaxnpu._src.torch_device.settings import SETTINGS

# What `npu_quantize` reads of a tiled input at a time: four tiles of 16 x 16 values, which fill one of words.
_TILE = 16
_COLUMNS_PER_STEP = 4 * _TILE


def _is_950() -> bool:
    return SETTINGS.chip.name == "950"


def check_is_950(arguments: Arguments) -> None:
    if not _is_950():
        raise ValueError(f"only the 950 has this operator, and this device is a {SETTINGS.chip.name}")


def check_quantize(arguments: Arguments) -> None:
    dtype = as_element_type(arguments["dtype"], "dtype")
    if dtype.name in FLOAT8 and not _is_950():
        raise TypeError(f"dtype must be an integer type on the {SETTINGS.chip.name}, got {dtype}")
    source = memory.placement_of(arguments["x"]).descriptor
    if not source.is_internal:
        return
    if not arguments["div_mode"] and source.format is Format.FRACTAL_NZ:
        _check_tiled_quantize(arguments, dtype, source.c0)
    elif not (arguments["div_mode"] and SETTINGS.chip.jit_compile):  # the legacy operator takes any
        raise ValueError(f"in this mode x must be in a plain format, got {source.format.name}; cast it to ND")


def _check_tiled_quantize(arguments: Arguments, dtype: np.dtype, c0: int | None) -> None:
    """The kernel for FRACTAL_NZ only rounds and packs (ops-nn, ascend_quant_v2_nz.h)."""
    x = arguments["x"]
    if x.dtype != torch.float32 or dtype not in (INT4, np.int32):
        raise TypeError(f"in FRACTAL_NZ, x must be float32 and dtype quint4x2; got {x.dtype} and {dtype}")
    if x.dim() != 3:
        raise ValueError(f"in FRACTAL_NZ, x must be [E, K, N], got {list(x.shape)}")
    if arguments["zero_points"] is not None or (read(arguments["scales"]) != 1).any():
        raise ValueError(
            "for x in FRACTAL_NZ, scales must be all 1 and zero_points None; the card reads neither"
        )
    _, rows, columns = x.shape
    if c0 != _TILE or rows % _TILE or columns % _COLUMNS_PER_STEP:
        raise NotImplementedError(
            f"x in FRACTAL_NZ is modelled with C0 = {_TILE}, K a multiple of {_TILE} and N one of "
            f"{_COLUMNS_PER_STEP}, which the kernel assumes; got shape {list(x.shape)} with C0 = {c0}"
        )


def place_codes(results: list[Any], arguments: Arguments) -> None:
    """The codes of a tiled input are tiled too."""
    (codes,) = results
    source = memory.placement_of(arguments["x"])
    if not source.descriptor.is_internal:
        return
    shape = tuple(codes.shape)
    dtype = memory.numpy_type(codes.dtype)
    if arguments["div_mode"]:
        placement = place_inheriting(shape, source.descriptor.format, dtype, SETTINGS.chip)
    else:
        placement = place_packed(source, shape, dtype)
    results[0] = memory.allocate(placement, codes.dtype, read(codes))


def check_anti_quant(arguments: Arguments) -> None:
    x = arguments["x"]
    if _is_950():
        return
    if x.is_floating_point():
        raise TypeError(f"x must be int8 or int32 on the {SETTINGS.chip.name}, got {x.dtype}")
    columns = x.shape[-1] if x.dim() else 1
    if x.dtype == torch.int32:
        columns *= INT4_PER_WORD
    check_shape(arguments["scale"], f"on the {SETTINGS.chip.name}, scale", [columns], [1])


def check_scales_to_pack(arguments: Arguments) -> None:
    scale = arguments["scale"]
    if scale.dim() == 2 and len(scale) > 1 and not _is_950():
        raise ValueError(f"scale must be [N] or [1, N] on the {SETTINGS.chip.name}, got {list(scale.shape)}")


def check_weight_to_pack(arguments: Arguments) -> None:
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


def place_packed_weight(results: list[Any], arguments: Arguments) -> None:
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
