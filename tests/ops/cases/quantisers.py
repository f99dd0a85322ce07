import numpy as np

from tests.ops.cases import Case, normal
from tests.support import needs_torch


def integers(*shape, bits, dtype):
    return np.random.default_rng(shape).integers(-(2 ** (bits - 1)), 2 ** (bits - 1), shape).astype(dtype)


def in_words(codes):
    """Eight four-bit codes to an int32."""
    places = 16 ** needs_torch().arange(8)
    return ((codes.long() % 16).unflatten(-1, (-1, 8)) * places).sum(-1).int()


def trans_quant_param(scale, offset):
    scale_bits = scale.float().view(needs_torch().int32).long() % 2**32
    return scale_bits // 2**13 * 2**13 + offset.round().clamp(-256, 255).long() % 512 * 2**37 + 2**46


CASES = [
    Case(
        "trans_quant_param",
        {"scale": normal(1, 20, dtype="float32"), "offset": 200 * normal(20, dtype="float32")},
        trans_quant_param,
        needs_x64=True,
    ),
    Case(
        "convert_weight_to_int4pack",
        {"weight": integers(5, 24, bits=4, dtype=np.int32)},
        lambda weight: in_words(weight),
    ),
]
