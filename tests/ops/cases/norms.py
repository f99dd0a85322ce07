import numpy as np

from tests.ops.cases import Case, normal


def rms_norm(x, gamma, epsilon=1e-6):
    rstd = (x.square().mean(tuple(range(-gamma.dim(), 0)), keepdim=True) + epsilon).rsqrt()
    return x * rstd * gamma, rstd.detach()


def add_rms_norm(x1, x2, gamma):
    return *rms_norm(x1 + x2, gamma), x1 + x2


def swiglu(x, dim=-1):
    a, b = x.chunk(2, dim)
    return a * a.sigmoid() * b


def clipped_swiglu(x, group_index=None, dim=-1, alpha=1.702, limit=7.0, bias=1.0, interleaved=True):
    x = x.movedim(dim, -1)
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    a = a.clamp(max=limit)
    y = (a * (alpha * a).sigmoid() * (b.clamp(-limit, limit) + bias)).movedim(-1, dim).contiguous()
    if group_index is not None:
        y.flatten(0, dim - 1)[group_index.sum() :] = float("nan")
    return y


ADDENDS = {"x1": normal(3, 5, 24), "x2": normal(3, 5, 24, seed=1), "gamma": normal(24)}
CASES = [
    Case("rms_norm", {"x": normal(3, 5, 24), "gamma": normal(24)}, rms_norm, ("x", "gamma")),
    Case(
        "rms_norm over two axes, with a float32 weight",
        {"x": normal(3, 5, 24, dtype="float16"), "gamma": normal(5, 24, dtype="float32"), "epsilon": 0.5},
        rms_norm,
        ("x", "gamma"),
        tolerance=2e-3,
        is_slow=True,
    ),
    Case("add_rms_norm", ADDENDS, add_rms_norm, ("x1", "x2", "gamma"), tolerance=0.02),
    Case("add_rms_norm on the 950", ADDENDS | {"chip": "950"}, add_rms_norm, ("x1", "gamma"), is_slow=True),
    Case("swiglu", {"x": 30 * normal(3, 6, 20, dtype="float32"), "dim": 1}, swiglu, ("x",)),
    Case(
        "clipped_swiglu",
        {"x": 5 * normal(3, 4, 20, dtype="float32"), "group_index": np.array([4, 0, 5])},
        clipped_swiglu,
        ("x",),
    ),
    Case(
        "clipped_swiglu by halves",
        {"x": normal(3, 4, 20), "dim": 1, "alpha": 0.7, "limit": 0.9, "bias": 1.2, "interleaved": False},
        clipped_swiglu,
        ("x",),
        is_slow=True,
    ),
    Case("fast_gelu", {"x": normal(5, 20, dtype="float16")}, lambda x: x * (1.702 * x).sigmoid(), ("x",)),
]
