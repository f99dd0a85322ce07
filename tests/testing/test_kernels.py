import ctypes

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnpu as npu
from jaxnpu.testing import assert_kernel_matches
from tests.support import assert_same_bits, labels, nz_by_formula

X = np.random.default_rng(0).standard_normal((20, 40)).astype(np.float32)
GAMMA = labels((40,))


def failure(*args, **options):
    with pytest.raises(AssertionError) as caught:
        assert_kernel_matches(*args, **options)
    return str(caught.value)


def same(x):
    return x


def test_what_each_function_gets():
    ids = labels((2, 3), np.int32)
    view = npu.tensor(X, "NZ").T[1:]
    scalars = [1e-6, np.float32(2), np.dtype("int8"), jnp.bfloat16, jax.random.key(0)]
    inputs = (
        jnp.asarray(X),
        GAMMA,
        npu.tensor(ids),
        {"view": view},
        scalars,
        np.asfortranarray(X, np.float64),
    )
    seen = []

    def record(x, gamma, ids, tree, parameters, wide):
        seen.append([x, gamma, ids, tree["view"], wide])
        assert list(map(id, parameters)) == list(map(id, scalars))
        return gamma

    assert_kernel_matches(record, record, *inputs, format="NZ", c0=8)
    logical = [X, GAMMA, ids, X.T[1:], X.astype(np.float64)]
    storages = [nz_by_formula(X, 8), GAMMA, ids, nz_by_formula(X, 16), nz_by_formula(logical[-1], 8)]
    for given, wanted in zip(seen[0] + seen[1], logical + storages, strict=True):
        assert (type(given), given.flags.c_contiguous, given.flags.writeable) == (np.ndarray, True, True)
        assert_same_bits(given, wanted)


@pytest.mark.parametrize("format", ["ND", "NHWC", "HWCN", "NC1HWC0", "FRACTAL_Z", "FRACTAL_ZZ", "NDC1HWC0"])
def test_any_format_and_any_rank(format):
    for shape in [(), (5,), (0, 3), (2, 3), (2, 3, 4, 5), (2, 3, 1, 4, 5)]:
        assert_kernel_matches(np.square, np.square, labels(shape), format=format, padding="dirty")
    assert "differs" in failure(np.square, same, labels((2, 3, 4, 5)), format=format)


def test_kernels_in_jax_and_in_c():
    def copy_in_c(tiles):
        out = (ctypes.c_float * tiles.size)()
        ctypes.memmove(out, tiles.ctypes.data, tiles.nbytes)
        return out

    assert_kernel_matches(copy_in_c, same, X, format="NZ", padding="dirty", criterion="exact")
    merged_rows = jax.jit(lambda tiles: jnp.abs(tiles).reshape(3, 32, 16))
    assert_kernel_matches(merged_rows, np.abs, X, format="NZ", padding="dirty")


def test_writes_into_the_inputs_reach_nobody_else():
    def double(x):
        x *= 2
        return x

    x = X.copy()
    assert_kernel_matches(double, double, x)
    assert "differs" in failure(double, same, x)
    assert "differs" in failure(same, double, x)
    assert_same_bits(x, X)


def test_several_results():
    def kernel(tiles):
        return [-tiles, tiles.sum(axis=(0, 3)).ravel()[:20]]

    def reference(x):
        return -x, x.sum(axis=1, keepdims=True)

    assert_kernel_matches(kernel, reference, X, format="NZ", c0=8, out_format=("NZ", "ND"))
    message = failure(kernel, reference, X, format="NZ")
    assert "result [1] has 20 elements, not 512" in message
    assert "pass out_format='ND'" in message
    assert "result [0]" not in message
    assert "results is 1, not 2" in failure(same, reference, X)
    assert "results is 0, not 1" in failure(lambda x: None, same, X)


def test_a_failure_has_the_diagnosis_and_the_layouts():
    message = failure(lambda x: nz_by_formula(x, 8), same, X[:16, :32])
    assert "FRACTAL_NZ with C0 = 8, read as ND" in message
    assert "input [0] is float32 (16, 32) in ND" in message
    assert "padding" not in message
    message = failure(lambda x: nz_by_formula(x, 8), same, X, out_format="NZ")
    assert "has 1280 elements, not 1536" in message
    assert "FRACTAL_NZ with C0 = 8" in message


def test_tolerances():
    assert_kernel_matches(lambda x: x + 0.01, same, X, atol=0.02)
    assert "differs" in failure(lambda x: x + 0.01, same, X, atol=0.005)
    with pytest.warns(UserWarning, match="too small"):
        assert_kernel_matches(np.zeros_like, same, X * 1e-9)


@pytest.mark.parametrize(
    ("given", "result", "golden", "passes"),
    [
        ("float16", "float16", "float32", True),
        ("int8", "float16", "float64", True),
        ("int8", "uint16", "int64", True),
        ("float32", "float16", "float32", False),
        ("float16", "float32", "float16", False),
        ("float16", "bfloat16", "float16", False),
        ("int32", "int32", "float64", False),
    ],
)
def test_only_a_more_precise_golden_may_have_another_type(given, result, golden, passes):
    arguments = (lambda x: x.astype(result), lambda x: x.astype(golden), labels((2, 3), given))
    if passes:
        assert_kernel_matches(*arguments)
    else:
        assert f"is {result}, but the reference gives {golden}" in failure(*arguments)


def test_a_failure_says_whose_padding_is_read():
    def sum_of_second(first, second):
        return second.sum()

    options = {"format": "NZ", "padding": "dirty", "atol": 1e-3}
    assert_kernel_matches(sum_of_second, sum_of_second, X, X, format="NZ", atol=1e-3)
    cause = "only dirty padding causes this: the kernel reads that of"
    assert f"{cause} input [1]," in failure(sum_of_second, sum_of_second, X, X, **options)
    own_dirt = npu.tensor(X, "NZ").with_padding(1)
    assert f"{cause} input [1]," in failure(sum_of_second, sum_of_second, X, own_dirt, atol=1e-3)

    ones = np.ones((3, 5), np.int32)
    assert f"{cause} input [0] and input [1]," in failure(np.vdot, np.vdot, ones, ones, **options)
    message = failure(GAMMA.take, GAMMA.take, ones, **options)
    assert cause in message
    assert "raises IndexError" in message


def test_a_fault_that_zero_padding_does_not_cure_is_shown_without_the_nans():
    message = failure(lambda tiles: tiles.sum() + 1, np.sum, X, format="NZ", padding="dirty")
    assert "with zero padding, where the kernel fails too" in message
    assert "only dirty" not in message
    assert "NaN" not in message
    with pytest.raises(ZeroDivisionError):
        assert_kernel_matches(lambda tiles: 1 / 0, same, X, format="NZ", padding="dirty")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"padding": "nan"}, "'zero' or 'dirty'"),
        ({"c0": 8}, "no blocks"),
        ({"format": "FRACTAL_NZ_C0_16", "c0": 8}, "c0=8"),
        ({"format": "tiles"}, "unknown format"),
        ({"out_format": ("ND", "ND")}, "2 formats"),
        ({"criterion": "close"}, "criterion"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        assert_kernel_matches(same, same, X, **options)
