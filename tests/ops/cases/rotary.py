from tests.ops.cases import Case, normal
from tests.support import needs_torch


def turned(x, mode):
    torch = needs_torch()
    if mode == "interleave":
        return torch.view_as_real(1j * torch.complex(x[..., ::2], x[..., 1::2])).flatten(-2)
    if mode == "quarter":
        return torch.cat([turned(half, "half") for half in x.chunk(2, -1)], -1)
    a, b = x.chunk(2, -1)
    return torch.cat([-b, a], -1)


def rotary_mul(x, r1, r2, rotary_mode="half"):
    if rotary_mode == "interleave-half":
        x = x.unflatten(-1, (-1, 2)).mT.flatten(-2)
    return x * r1 + turned(x, rotary_mode) * r2


def interleave_rope(x, cos, sin):
    return rotary_mul(x, cos, sin, "interleave-half")


def apply_rotary_pos_emb(query, key, cos, sin, layout="BSND", rotary_mode="half"):
    return rotary_mul(query, cos, sin, rotary_mode), rotary_mul(key, cos, sin, rotary_mode)


def angles(*shape, names=("cos", "sin"), dtype="bfloat16"):
    return {name: normal(*shape, dtype=dtype, seed=seed) for seed, name in enumerate(names, 1)}


def rotary_mul_case(name, shape, of_angles, dtype="bfloat16", is_slow=True, **options):
    arguments = {"x": normal(*shape, dtype=dtype)} | angles(*of_angles, names=("r1", "r2"), dtype=dtype)
    return Case(
        f"rotary_mul {name}".strip(), arguments | options, rotary_mul, ("x", "r1", "r2"), is_slow=is_slow
    )


def apply_case(name, query, key, of_angles, dtype, is_slow=True, **options):
    arguments = {"query": normal(*query, dtype=dtype), "key": normal(*key, dtype=dtype)}
    arguments |= angles(*of_angles, dtype=dtype) | options
    gradients = ("query", "key", "cos", "sin")
    return Case(
        f"apply_rotary_pos_emb {name}".strip(), arguments, apply_rotary_pos_emb, gradients, is_slow=is_slow
    )


CASES = [
    rotary_mul_case("", (2, 3, 4, 12), (1, 3, 1, 12), is_slow=False),
    rotary_mul_case("of neighbours", (5, 3, 6), (5, 1, 6), "float32", rotary_mode="interleave"),
    rotary_mul_case(
        "by quarters", (2, 3, 4, 12), (1, 3, 4, 12), "float16", rotary_mode="quarter", chip="950"
    ),
    rotary_mul_case("reordered", (2, 3, 4, 6), (2, 1, 4, 6), rotary_mode="interleave-half", chip="950"),
    Case(
        "interleave_rope",
        {"x": normal(2, 3, 4, 64)} | angles(2, 1, 4, 64),
        interleave_rope,
        ("x", "cos", "sin"),
    ),
    Case(
        "interleave_rope on the 950",
        {"x": normal(2, 3, 4, 6, dtype="float32"), "chip": "950"} | angles(1, 1, 4, 6, dtype="float32"),
        interleave_rope,
        is_slow=True,
    ),
    apply_case("", (2, 3, 4, 64), (2, 3, 2, 64), (2, 3, 1, 64), "bfloat16", is_slow=False),
    apply_case("in float16", (3, 4, 128), (3, 1, 128), (3, 1, 128), "float16", layout="TND"),
    apply_case(
        "on the 950",
        (2, 4, 3, 6),
        (2, 2, 3, 6),
        (1, 1, 3, 6),
        "float32",
        layout="BNSD",
        rotary_mode="interleave",
        chip="950",
    ),
]
