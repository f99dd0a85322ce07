"""Dropout's arguments, and its mask on the host.

The 910B has its random unit draw one bit for each weight, by the operator that serves `torch.dropout`
(op-plugin, FlashAttentionKernelNpuOpApi.cpp). The 950's attention kernel draws bits of its own.
"""

import importlib
from typing import Any

import numpy as np

from jaxnpu._src.base.arrays import AnyArray, is_jax
from jaxnpu._src.base.caller import warn
from jaxnpu._src.base.dtypes import is_integer
from jaxnpu._src.base.shapes import ceil_div
from jaxnpu._src.ops.checks import check_type
from jaxnpu._src.ops.flash.problem import Dropout
from jaxnpu._src.ops.primitives import namespace
from jaxnpu._src.placement.chips import ChipLike, parse_chip

MASK_BITS = 128  # a mask is padded to a multiple of these
_KNOWN_CHIPS = ("910B", "910_93")
_AS_GOOD_AS_ONE = 1e-9  # a `keep_prob` within this of 1 draws nothing
_BYTES_AT_ONCE = 1 << 17


def drops_any(keep_prob: float) -> bool:
    if not 0 < keep_prob <= 1:
        raise ValueError(f"keep_prob must be above 0 and at most 1, got {keep_prob}")
    return 1 - keep_prob >= _AS_GOOD_AS_ONE


def has_known_mask(chip: ChipLike) -> bool:
    return parse_chip(chip).name in _KNOWN_CHIPS


def warn_unless_known(chip: ChipLike) -> None:
    if not has_known_mask(chip):
        warn(
            f"attention's dropout mask is repeatable, but it is the 910B's, not the {parse_chip(chip).name}'s"
        )


def dropout_of(
    keep_prob: float, bits: AnyArray | None, seed: Any, offset: Any, dtype: np.dtype, chip: ChipLike
) -> Dropout | None:
    """The dropout of a call whose query has the type `dtype`."""
    if not drops_any(keep_prob) and bits is None:
        return None
    if bits is None:
        warn_unless_known(chip)
    else:
        check_type(bits, "dropout_mask", ("uint8",))
        bits = bits.reshape(-1)
    keep = np.float32(keep_prob)  # upstream subtracts in float32
    return Dropout(1 - keep, 1 / keep, bits, as_words(seed, "seed"), as_words(offset, "offset"), dtype)


def as_words(number: Any, name: str) -> AnyArray:
    """A seed or an offset as [2] uint32, with the high word first. A negative one counts from 2^64."""
    if isinstance(number, int | np.integer):
        return np.array(divmod(int(number) % 2**64, 2**32), np.uint32)
    if not is_jax(number):
        number = np.asarray(number)
    if number.shape == (2,) and number.dtype == np.uint32:
        return number
    if number.shape != () or not is_integer(number.dtype):
        raise TypeError(
            f"{name} must be one integer or two uint32 words, "
            f"got {number.dtype} of shape {list(number.shape)}"
        )
    high = number >> 31 >> 1  # in two steps, since the number may have only 32 bits
    return namespace(number).stack([high, number]).astype(np.uint32)


def kept_on_host(dropout: Dropout, numbers: np.ndarray) -> np.ndarray:
    """Whether the weights with these int64 numbers are kept. Only a draw needs JAX."""
    if dropout.bits is not None:
        return (dropout.bits[numbers >> 3] >> (numbers & 7)) & 1 == 1
    return importlib.import_module("jaxnpu._src.ops.flash.draws").is_kept_on_host(dropout, numbers)


def packed_mask(dropout: Dropout, count: int) -> np.ndarray:
    """The mask of `count` weights as bytes. The draw goes on into the padding."""
    packed = np.empty(ceil_div(count, MASK_BITS) * MASK_BITS // 8, np.uint8)
    for start in range(0, len(packed), _BYTES_AT_ONCE):
        stop = min(start + _BYTES_AT_ONCE, len(packed))
        kept = kept_on_host(dropout, np.arange(8 * start, 8 * stop))
        packed[start:stop] = np.packbits(kept, bitorder="little")
    return packed
