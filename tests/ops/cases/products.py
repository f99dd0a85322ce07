import numpy as np

import jaxnpu as npu
from tests.ops.cases import Case, normal
from tests.support import needs_torch

# torch_npu's numbers for types, which both the functions and the device take.
INT32, FLOAT16, FLOAT32, BFLOAT16, E8M0, FLOAT4 = 3, 5, 6, 15, 293, 296
FLOAT4_VALUES = [0, 0.5, 1, 1.5, 2, 3, 4, 6]


def integers(*shape, low=-128, high=128, dtype="int8"):
    return np.random.default_rng([0, *shape]).integers(low, high, shape).astype(dtype)


def positive(*shape, dtype="float32", seed=0):
    return ((1 + abs(normal(*shape, dtype="float32", seed=seed))) / 256).astype(dtype)


def mx_scales(*shape):
    return integers(*shape, 2, low=124, high=131, dtype="uint8")


def int4_words(*shape):
    return npu.pack_int4(integers(*shape, low=-8, high=8))


def values(t):
    """Of an operand, in float64. int32 holds int4 and uint8 float4, along the last axis."""
    torch = needs_torch()
    if t.dtype not in (torch.int32, torch.uint8):
        return t.double()
    codes = torch.stack([t >> shift & 15 for shift in range(0, 8 * t.itemsize, 4)], -1).flatten(-2).long()
    if t.dtype == torch.int32:
        return (codes - 16 * (codes > 7)).double()
    return torch.tensor(FLOAT4_VALUES).double()[codes % 8] * (1 - 2 * (codes // 8))


def times_mx_scales(matrix, codes):
    """For a matrix [..., K] and codes [..., pairs, 2]."""
    factors = (2 ** (codes.double() - 127)).flatten(-2).repeat_interleave(32, -1)
    return matrix * factors[..., : matrix.shape[-1]]


def scaled_product(x, w, scale=None, token_scale=None, bias=None):
    if token_scale is not None and not token_scale.is_floating_point():
        x = times_mx_scales(x, token_scale)
        w = times_mx_scales(w.mT, scale.transpose(-2, -3)).mT
        scale = token_scale = None
    y = x @ w
    if bias is not None and not bias.is_floating_point():
        y = y + bias
    if scale is not None:
        y = y * scale
    if token_scale is not None:
        y = y * token_scale[:, None]
    return y + bias if bias is not None and bias.is_floating_point() else y


def quant_matmul(x1, x2, scale, offset=0, pertoken_scale=None, bias=None, output_dtype=None, **_):
    y = scaled_product(values(x1), values(x2), None if output_dtype == INT32 else scale, pertoken_scale, bias)
    return y if output_dtype else (y + offset).round().clamp(-128, 127)


def antiquantised(weight, scale, offset, rows):
    if scale.dim() == 2:
        parts = needs_torch().arange(weight.shape[-2]) // rows
        scale = scale[parts]
        offset = None if offset is None else offset[parts]
    return (weight if offset is None else weight + offset) * scale


def weight_quant_batchmatmul(
    x, weight, antiquant_scale, antiquant_offset=None, bias=0, antiquant_group_size=999
):
    return x @ antiquantised(values(weight), antiquant_scale, antiquant_offset, antiquant_group_size) + bias


def transpose_batchmatmul(input, weight, perm_x1=(0, 1, 2), perm_x2=(0, 1, 2), batch_split_factor=1):
    y = input.permute(perm_x1) @ weight.permute(perm_x2)
    if batch_split_factor == 1:
        return y.transpose(0, 1)
    torch = needs_torch()
    return torch.stack([torch.cat(part.unbind(), -1) for part in y.chunk(batch_split_factor)])


def bounds(group_list, group_list_type):
    ends = (group_list.cumsum(0) if group_list_type else group_list).tolist()
    return list(zip([0, *ends], ends, strict=False))


def grouped_matmul(x, weight, group_type, split_item=0, group_list=None, group_list_type=0, **lists):
    torch = needs_torch()

    def one(group, rows, token_scale=None):
        def own(arrays):
            if arrays is None:
                return None
            return arrays[0][group] if weight[0].dim() == 3 else arrays[group]

        w = values(own(weight))
        scale = own(lists.get("antiquant_scale"))
        if scale is not None:
            w = antiquantised(w, scale, own(lists.get("antiquant_offset")), len(w) // len(scale))
        return scaled_product(values(rows), w, own(lists.get("scale")), token_scale, own(lists.get("bias")))

    if len(x) > 1:
        results = [one(group, rows) for group, rows in enumerate(x)]
        return torch.cat(results) if split_item else results
    (token_scale,) = lists.get("per_token_scale", [None])
    results = [
        one(group, x[0][start:end], None if token_scale is None else token_scale[start:end])
        for group, (start, end) in enumerate(bounds(group_list, group_list_type))
    ]
    y = torch.cat(results)
    return torch.cat([y, torch.full((len(x[0]) - len(y), y.shape[1]), torch.nan)])


def grouped_by_terms(x, weight, group_list=None, group_list_type=0, scale=None, per_token_scale=None, **_):
    if group_list is None:
        parts = x[0].split([len(w) for w in weight], 1)
        return [part @ w for part, w in zip(parts, weight, strict=True)]
    results = []
    for group, (start, end) in enumerate(bounds(group_list, group_list_type)):
        first = start // 64 + group
        scales = [scale[0][first:], per_token_scale[0][:, first:]] if scale else []
        results.append(scaled_product(x[0][:, start:end], weight[0][start:end], *scales))
    return needs_torch().stack(results)


def with_x_transposed(torch_npu, x, **arguments):
    return torch_npu.npu_grouped_matmul([x[0].T.contiguous().T], **arguments)


def slow(name, arguments, reference, *gradients, **options):
    return Case(name, arguments, reference, gradients, is_slow=True, **options)


INT8_OPERANDS = {"x1": integers(5, 64), "x2": integers(64, 32), "scale": positive(32)}
MX = {"scale_dtype": E8M0, "output_dtype": FLOAT32, "chip": "950"}
ROWS = {"group_list": np.array([9, 9, 10, 37]), "split_item": 2, "group_type": 0}  # of 40
COUNTS = {"group_list": np.array([0, 30, 1, 9]), "group_list_type": 1, "split_item": 3, "group_type": 0}
TERMS = {"group_list": np.array([70, 70, 73, 140]), "split_item": 3, "group_type": 2}  # of 150

CASES = [
    Case("matmul", {"x": normal(2, 3, 32), "w": normal(32, 48)}, lambda x, w: x @ w, ("x", "w")),
    slow(
        "matmul of int8",
        {"x": integers(2, 1, 20, 7), "w": integers(3, 7, 5)},
        lambda x, w: x.long() @ w.long(),
    ),
    slow("matmul of vectors", {"x": normal(7), "w": normal(7, seed=1)}, lambda x, w: x @ w, "x", "w"),
    Case(
        "quant_matmul",
        INT8_OPERANDS | {"pertoken_scale": positive(5), "bias": normal(32), "output_dtype": BFLOAT16},
        quant_matmul,
        ("scale", "pertoken_scale", "bias"),
    ),
    slow(
        "quant_matmul to int8",
        INT8_OPERANDS
        | {
            "scale": positive(32) / 4,
            "offset": integers(32, low=-9, high=9, dtype="float32"),
            "bias": integers(32, low=-9999, high=9999, dtype="int32"),
        },
        quant_matmul,
        codes_off_by=1,
    ),
    slow("quant_matmul to float16", INT8_OPERANDS | {"output_dtype": FLOAT16}, quant_matmul, "scale"),
    slow(
        "quant_matmul of batches to int32",
        INT8_OPERANDS
        | {"x1": integers(3, 5, 64), "bias": integers(3, 1, 32, dtype="int32"), "output_dtype": INT32},
        quant_matmul,
    ),
    slow(
        "quant_matmul of int4",
        {"x1": int4_words(5, 24), "x2": int4_words(24, 16), "scale": positive(1), "output_dtype": FLOAT16},
        quant_matmul,
    ),
    slow(
        "quant_matmul of float8",
        {
            "x1": normal(5, 24, dtype="float8_e4m3fn"),
            "x2": normal(24, 16, dtype="float8_e5m2"),
            "scale": positive(16),
            "pertoken_scale": positive(5),
            "output_dtype": FLOAT32,
            "chip": "950",
        },
        quant_matmul,
        "scale",
    ),
    slow(
        "quant_matmul of MX float8",
        MX
        | {
            "x1": normal(2, 5, 70, dtype="float8_e4m3fn"),
            "x2": normal(70, 6, dtype="float8_e4m3fn"),
            "scale": mx_scales(2, 6),
            "pertoken_scale": mx_scales(2, 5, 2),
            "pertoken_scale_dtype": E8M0,
            "bias": normal(6, dtype="float32"),
            "group_sizes": [1, 1, 32],
        },
        quant_matmul,
    ),
    slow(
        "quant_matmul of MX float4",
        MX
        | {
            "x1": integers(5, 35, dtype="uint8"),
            "x2": integers(70, 3, dtype="uint8"),
            "scale": mx_scales(2, 6),
            "pertoken_scale": mx_scales(5, 2),
            "pertoken_scale_dtype": E8M0,
            "x1_dtype": FLOAT4,
            "x2_dtype": FLOAT4,
        },
        quant_matmul,
    ),
    Case(
        "weight_quant_batchmatmul",
        {
            "x": normal(5, 80),
            "weight": int4_words(80, 16),
            "antiquant_scale": normal(3, 16),
            "antiquant_offset": normal(3, 16, seed=1),
            "bias": normal(16, dtype="float32"),
            "antiquant_group_size": 32,
        },
        weight_quant_batchmatmul,
        ("x", "antiquant_scale", "antiquant_offset", "bias"),
    ),
    slow(
        "weight_quant_batchmatmul of batches of int8",
        {
            "x": normal(2, 5, 24, dtype="float16"),
            "weight": integers(2, 24, 7),
            "antiquant_scale": positive(7, dtype="float16"),
        },
        weight_quant_batchmatmul,
        "x",
    ),
    Case(
        "transpose_batchmatmul",
        {"input": normal(3, 5, 16), "weight": normal(3, 16, 32)},
        transpose_batchmatmul,
        ("input", "weight"),
    ),
    slow(
        "transpose_batchmatmul of permuted operands",
        {"input": normal(5, 3, 16), "weight": normal(3, 32, 16), "perm_x1": [1, 0, 2], "perm_x2": [0, 2, 1]},
        transpose_batchmatmul,
    ),
    slow(
        "transpose_batchmatmul with a split batch",
        {"input": normal(6, 5, 16), "weight": normal(6, 16, 32), "batch_split_factor": 2},
        transpose_batchmatmul,
    ),
    Case(
        "grouped_matmul",
        ROWS
        | {"x": [normal(40, 24)], "weight": [normal(4, 24, 10)], "bias": [normal(4, 10, dtype="float32")]},
        grouped_matmul,
        ("x", "weight", "bias"),
    ),
    slow(
        "grouped_matmul with a list of weights",
        COUNTS | {"x": [normal(40, 24)], "weight": list(normal(4, 24, 10))},
        grouped_matmul,
        "x",
    ),
    slow(
        "grouped_matmul in pairs",
        {"x": [normal(2, 3, 8), normal(2, 5, 4)], "weight": [normal(8, 6), normal(4, 7)], "group_type": -1},
        grouped_matmul,
        "x",
        "weight",
    ),
    slow(
        "grouped_matmul of joined pairs",
        {"x": [normal(3, 8), normal(5, 4)], "weight": [normal(8, 6), normal(4, 6)], "group_type": 0}
        | {"split_item": 2},
        grouped_matmul,
    ),
    slow(
        "grouped_matmul of int8",
        ROWS
        | {
            "x": [integers(40, 24)],
            "weight": [integers(4, 24, 10)],
            "bias": [integers(4, 10, low=-9999, high=9999, dtype="int32")],
            "scale": [positive(4, 10)],
            "per_token_scale": [positive(40)],
            "output_dtype": FLOAT16,
        },
        grouped_matmul,
        "scale",
        "per_token_scale",
    ),
    slow(
        "grouped_matmul of int8 to int32",
        COUNTS | {"x": [integers(40, 24)], "weight": [integers(4, 24, 10)], "output_dtype": INT32},
        grouped_matmul,
    ),
    slow(
        "grouped_matmul with an int4 weight",
        ROWS
        | {
            "x": [normal(40, 64)],
            "weight": [int4_words(4, 64, 16)],
            "antiquant_scale": [normal(4, 2, 16)],
            "antiquant_offset": [normal(4, 2, 16, seed=1)],
        },
        grouped_matmul,
        "x",
        "antiquant_scale",
        "antiquant_offset",
    ),
    slow(
        "grouped_matmul of MX",
        COUNTS
        | MX
        | {
            "x": [normal(40, 70, dtype="float8_e4m3fn")],
            "weight": [normal(4, 70, 6, dtype="float8_e5m2")],
            "scale": [mx_scales(4, 2, 6)],
            "per_token_scale": [mx_scales(40, 2)],
            "per_token_scale_dtype": E8M0,
        },
        grouped_matmul,
    ),
    slow(
        "grouped_matmul by terms",
        TERMS | {"x": [normal(5, 150)], "weight": [normal(150, 6)]},
        grouped_by_terms,
        "x",
        "weight",
        on_device=with_x_transposed,
    ),
    slow(
        "grouped_matmul by the terms of each weight",
        {"x": [normal(5, 10)], "weight": [normal(3, 6), normal(7, 4)], "group_type": 2},
        grouped_by_terms,
        on_device=with_x_transposed,
    ),
    slow(
        "grouped_matmul of MX by terms",
        TERMS
        | MX
        | {
            "x": [normal(5, 150, dtype="float8_e4m3fn")],
            "weight": [normal(150, 6, dtype="float8_e4m3fn")],
            "scale": [mx_scales(6, 6)],
            "per_token_scale": [mx_scales(5, 6)],
            "per_token_scale_dtype": E8M0,
        },
        grouped_by_terms,
        on_device=with_x_transposed,
    ),
]
