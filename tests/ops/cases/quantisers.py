import itertools

import ml_dtypes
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


def as_codes(x, dtype):
    """float8 is compared as floats, so it stays unrounded."""
    if dtype == "quint4x2":
        return in_words(x.round().clamp(-8, 7))
    return x if dtype.startswith("float8") else x.round().clamp(np.iinfo(dtype).min, np.iinfo(dtype).max)


def quantize(x, scales, zero_points, dtype, axis=1, div_mode=True):
    x = x.movedim(axis, -1)
    scaled = x / scales.flatten() if div_mode else x * scales.flatten()
    if zero_points is not None:
        scaled = scaled + zero_points.flatten()
    return as_codes(scaled.movedim(-1, axis), dtype)


def anti_quant(x, scale, offset=0, dst_dtype=None):
    if x.dtype == needs_torch().int32:
        nibbles = x.long()[..., None] // 16 ** needs_torch().arange(8) % 16
        x = ((nibbles + 8) % 16 - 8).flatten(-2)
    return (x + offset) * scale


LIMITS = {"int8": 127, "quint4x2": 7, "float8_e4m3fn": 448}


def dynamic_quant(input, smooth_scales=1, group_index=None, dst_type="int8", quant_mode="pertoken"):
    if group_index is not None:
        counts = group_index.diff(prepend=group_index.new_zeros(1))
        smooth_scales = smooth_scales.repeat_interleave(counts, 0).view(input.shape)
    x = input * (smooth_scales[:, None] if quant_mode == "perchannel" else smooth_scales)
    axes = {"pertoken": -1, "perchannel": -2, "pertensor": tuple(range(x.dim()))}[quant_mode]
    scales = x.abs().amax(axes, keepdim=True) / LIMITS[dst_type]
    codes = as_codes(x / scales, dst_type).detach()
    return codes, scales.flatten() if quant_mode == "pertensor" else scales.squeeze(axes)


def dynamic_block_quant(x, dst_type="int8", row_block_size=1, col_block_size=128):
    block = (row_block_size, col_block_size)
    scales = needs_torch().nn.functional.max_pool2d(x.abs(), block, ceil_mode=True) / LIMITS[dst_type]
    of_each = scales.repeat_interleave(row_block_size, -2).repeat_interleave(col_block_size, -1)
    return as_codes(x / of_each[:, : x.shape[1], : x.shape[2]], dst_type).detach(), scales


def dynamic_mx_quant(input, axis=-1, dst_type="float4_e2m1fn", block_size=32):
    torch = needs_torch()
    axis %= input.dim()
    largest = float(ml_dtypes.finfo(dst_type).max)
    blocks = input.split(block_size, axis)
    exponents = [b.abs().amax(axis, keepdim=True).log2().floor() - int(np.log2(largest)) for b in blocks]
    scaled = torch.cat([block / 2**exponent for block, exponent in zip(blocks, exponents, strict=True)], axis)
    values = scaled.clamp(-largest, largest).numpy().astype(dst_type)
    if dst_type == "float4_e2m1fn":
        values = values.view(np.uint8)[..., ::2] + 16 * values.view(np.uint8)[..., 1::2]

    codes = [exponent + 127 for exponent in exponents]
    if len(codes) % 2:
        codes.append(torch.zeros_like(codes[0]))
    return values, torch.stack([torch.cat(codes[::2], axis), torch.cat(codes[1::2], axis)], -1)


def dynamic_mx_quant_with_dual_axis(input):
    return *dynamic_mx_quant(input, -1), *dynamic_mx_quant(input, -2)


def grouped_dynamic_mx_quant(x, group_index, dst_type="float8_e5m2"):
    values = []
    scales = np.full((len(x) // 64 + len(group_index), x.shape[1], 2), 255)
    for group, (start, end) in enumerate(itertools.pairwise([0, *group_index.tolist()])):
        if end > start:
            own_values, own_scales = dynamic_mx_quant(x[start:end], 0, dst_type)
            values.append(own_values)
            scales[start // 64 + group :][: len(own_scales)] = own_scales.numpy()
    return np.concatenate(values), scales


def by_its_number(operator):
    """torch_npu takes a type as PyTorch's or as a number, and not by its name."""

    def call(torch_npu, **arguments):
        for name in {"dtype", "dst_type", "dst_dtype"} & set(arguments):
            arguments[name] = getattr(needs_torch(), arguments[name], torch_npu.float4_e2m1fn_x2)
        first = arguments.pop("x" if "x" in arguments else "input")
        return getattr(torch_npu, f"npu_{operator}")(first, **arguments)

    return call


def case(name, arguments, reference, *gradients, **options):
    return Case(name, arguments, reference, gradients, on_device=by_its_number(name.split()[0]), **options)


X = normal(3, 5, 24)
SCALES = normal(5, dtype="float32") / 50
GROUPED = {"x": normal(150, 4), "group_index": np.array([7, 7, 107, 150])}
CASES = [
    case(
        "quantize",
        {"x": X, "scales": SCALES, "zero_points": integers(5, bits=5, dtype=np.int8), "dtype": "int8"},
        quantize,
    ),
    case(
        "quantize by multiplying, to four bits",
        {"x": X, "scales": 4 * normal(1, 5, 1), "zero_points": normal(1, 5, 1, seed=1)}
        | {"dtype": "quint4x2", "axis": -2, "div_mode": False},
        quantize,
        is_slow=True,
    ),
    case(
        "quantize to float8",
        {"x": X, "scales": np.float32([0.3]), "zero_points": None, "dtype": "float8_e4m3fn"},
        quantize,
        tolerance=2**-4,
        device_chip="950",
        is_slow=True,
    ),
    case(
        "anti_quant",
        {"x": integers(5, 3, bits=32, dtype=np.int32), "scale": normal(24), "offset": normal(24, seed=1)},
        anti_quant,
        "scale",
        "offset",
        tolerance=0.01,
    ),
    case(
        "anti_quant by rows",
        {"x": integers(3, 5, 24, bits=8, dtype=np.int8), "scale": normal(1, 5, 1), "dst_dtype": "bfloat16"},
        anti_quant,
        device_chip="950",
        is_slow=True,
    ),
    case(
        "dynamic_quant",
        {"input": X, "smooth_scales": normal(3, 24), "group_index": np.array([4, 4, 15])},
        dynamic_quant,
        "input",
        "smooth_scales",
        codes_off_by=1,
    ),
    case(
        "dynamic_quant to four bits",
        {"input": normal(5, 24, dtype="float16"), "dst_type": "quint4x2"},
        dynamic_quant,
        "input",
        is_slow=True,
    ),
    case(
        "dynamic_quant of the whole, to float8",
        {"input": X, "dst_type": "float8_e4m3fn", "quant_mode": "pertensor", "chip": "950"},
        dynamic_quant,
        tolerance=2**-4,
        is_slow=True,
    ),
    case(
        "dynamic_quant by columns",
        {"input": X, "smooth_scales": normal(5), "quant_mode": "perchannel", "chip": "950"},
        dynamic_quant,
        codes_off_by=1,
        is_slow=True,
    ),
    case("dynamic_block_quant", {"x": normal(2, 3, 150)}, dynamic_block_quant, codes_off_by=1),
    case(
        "dynamic_block_quant in squares, to float8",
        {"x": normal(2, 70, 150, dtype="float32"), "dst_type": "float8_e4m3fn"}
        | {"row_block_size": 64, "col_block_size": 64, "chip": "950"},
        dynamic_block_quant,
        tolerance=2**-4,
        is_slow=True,
    ),
    case("dynamic_mx_quant", {"input": normal(70, 6), "axis": 0}, dynamic_mx_quant, device_chip="950"),
    case(
        "dynamic_mx_quant to float8, in long blocks",
        {"input": normal(2, 3, 150, dtype="float16"), "dst_type": "float8_e4m3fn", "block_size": 64},
        dynamic_mx_quant,
        tolerance=0,
        device_chip="950",
        is_slow=True,
    ),
    case(
        "dynamic_mx_quant_with_dual_axis",
        {"input": normal(2, 35, 70)},
        dynamic_mx_quant_with_dual_axis,
        device_chip="950",
    ),
    case("grouped_dynamic_mx_quant", GROUPED, grouped_dynamic_mx_quant, tolerance=0, device_chip="950"),
    case(
        "grouped_dynamic_mx_quant to float4",
        GROUPED | {"dst_type": "float4_e2m1fn"},
        grouped_dynamic_mx_quant,
        device_chip="950",
        is_slow=True,
    ),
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
