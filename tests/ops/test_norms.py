"""Where the norms and activations round, and what they refuse."""

import jax
import numpy as np
import pytest

import jaxnpu as npu
from tests.ops.cases import normal
from tests.support import needs_torch

each_way = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["NumPy", "jit"])
each_half_type = pytest.mark.parametrize("dtype", ["bfloat16", "float16"])


def share_that_differs(ours, theirs):
    return np.mean(np.float32(ours) != theirs.float().numpy())


def inputs(dtype):
    """x1, x2 and gamma, as arrays and as PyTorch's tensors."""
    needs_torch()
    arrays = normal(64, 128, dtype=dtype), normal(64, 128, dtype=dtype, seed=1), normal(128, dtype=dtype)
    return arrays, [npu.tensor(x).to_torch() for x in arrays]


def unit(x):
    return x.float() * (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt()


@each_way
@each_half_type
def test_rms_norm_rounds_only_after_gamma(wrap, dtype):
    (x, _, gamma), (t, _, weight) = inputs(dtype)
    y, _ = wrap(npu.ops.rms_norm)(x, gamma)
    assert share_that_differs(y, (unit(t) * weight.float()).to(t.dtype)) < 0.002
    assert share_that_differs(y, unit(t).to(t.dtype) * weight) > 0.2


@each_way
@each_half_type
def test_add_rms_norm_rounds_three_times_on_the_910b_and_once_on_the_950(wrap, dtype):
    arrays, (a, b, weight) = inputs(dtype)
    by_chip = {
        "910B": unit(a + b).to(a.dtype) * weight,
        "950": (unit(a.float() + b.float()) * weight.float()).to(a.dtype),
    }
    for chip, expected in by_chip.items():
        y, _, total = wrap(lambda *arrays, chip=chip: npu.ops.add_rms_norm(*arrays, chip=chip))(*arrays)
        assert share_that_differs(y, expected) < 0.002
        assert share_that_differs(total, a + b) == 0
    assert share_that_differs(y, by_chip["910B"]) > 0.3


def test_xla_skips_no_rounding_before_or_after_an_operator():
    (x1, x2, gamma), (a, b, weight) = inputs("bfloat16")
    y = jax.jit(lambda x1, x2: npu.ops.rms_norm(x1 + x2, gamma)[0].astype(np.float32))(x1, x2)
    assert share_that_differs(y, (unit(a + b) * weight.float()).bfloat16()) < 0.002


def test_rstd_has_no_gradient():
    assert not jax.grad(lambda x: npu.ops.rms_norm(x, np.ones(3, np.float32))[1].sum())(
        np.float32([1, 2, 3])
    ).any()


X = normal(3, 8)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: npu.ops.rms_norm(X, None), TypeError, "gamma is required"),
        (lambda: npu.ops.rms_norm(X, normal(3)), ValueError, r"last sizes of x, such as \[8\]; got \[3\]"),
        (lambda: npu.ops.rms_norm(X, normal(8, dtype="float16")), TypeError, "bfloat16 or float32"),
        (lambda: npu.ops.add_rms_norm(X, X[:1], X[0]), ValueError, r"x2 must have shape \[3, 8\]"),
        (lambda: npu.ops.add_rms_norm(X, X, np.float32(X[0])), TypeError, "gamma must be bfloat16"),
        (lambda: npu.ops.swiglu(X, 0), ValueError, "must be even"),
        (lambda: npu.ops.swiglu(X.astype(np.int8)), TypeError, "float16, bfloat16 or float32, got int8"),
        (lambda: npu.ops.clipped_swiglu(X[0]), ValueError, "2 to 8 axes"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()
