import ml_dtypes
import numpy as np
import pytest

import jaxnpu as npu

CRITERIA = ["cann", "cann_relative", "msprobe", "torch_npu", "exact"]


def off_by(error, count, dtype=np.float32, size=20000, level=64):
    """`count` of `size` equal values have this relative error."""
    expected = np.full(size, level, np.float64)
    return np.where(np.arange(size) < count, expected * (1 + error), expected).astype(dtype), expected


@pytest.mark.parametrize(
    ("criterion", "dtype", "passing", "failing"),
    [
        ("cann", np.float32, (2**-13, 20000), (1.1 * 2**-13, 201)),  # the tolerance
        ("cann", np.float16, (2**-10, 20000), (2**-9, 201)),
        ("cann", ml_dtypes.bfloat16, (2**-7, 20000), (2**-6, 201)),
        ("cann", ml_dtypes.float8_e4m3fn, (2**-3, 20000), (2**-2, 201)),
        ("cann", ml_dtypes.float8_e5m2, (2**-2, 20000), (2**-1, 201)),
        ("cann", np.float16, (2**-9, 200), (2**-9, 201)),  # the share
        ("cann", np.float32, (0.0099 / 64, 1), (0.0101 / 64, 1)),  # the cap
        ("cann", np.float16, (32 * 2**-10, 1), (33 * 2**-10, 1)),  # or 32 units in the last place
        ("cann", ml_dtypes.bfloat16, (32 * 2**-7, 1), (33 * 2**-7, 1)),
        ("cann", ml_dtypes.float8_e4m3fn, (4, 1), (4.5, 1)),
        ("cann_relative", ml_dtypes.float8_e4m3fn, (1, 1), (1.5, 1)),
        ("cann_relative", ml_dtypes.float8_e5m2, (2, 1), (3, 1)),
        ("cann_relative", np.float32, (2**-14, 20000), (2**-12, 20000)),  # the mean
        ("cann_relative", np.float32, (9 * 2**-13, 1), (11 * 2**-13, 1)),  # the maximum
        ("cann_relative", np.float16, (9 * 2**-10, 1), (11 * 2**-10, 1)),
        ("cann_relative", ml_dtypes.bfloat16, (9 * 2**-7, 1), (11 * 2**-7, 1)),
        ("msprobe", np.float32, (0.5, 1), (0.5, 3)),  # the share
        ("msprobe", np.float32, (0.9e-4, 20000), (1.1e-4, 20000)),
        ("msprobe", np.float16, (0.5, 19), (0.5, 21)),
        ("msprobe", ml_dtypes.bfloat16, (2**-7, 19), (2**-7, 21)),
        ("msprobe", np.float32, (5, 1), (50, 1)),  # the cosine
        ("torch_npu", np.float32, (50, 2), (0.01, 3)),
        ("torch_npu", np.float16, (0.5, 20), (0.5, 21)),
        ("torch_npu", ml_dtypes.bfloat16, (0, 0), (2**-7, 1)),
    ],
)
def test_both_sides_of_each_limit(criterion, dtype, passing, failing):
    assert npu.compare(*off_by(*passing, dtype), criterion).passed is True
    assert npu.compare(*off_by(*failing, dtype), criterion).passed is False


def test_small_absolute_errors_pass_only_where_the_criterion_says_so():
    pair = off_by(0.05, 20000, level=0.001)
    assert [npu.compare(*pair, name).passed for name in CRITERIA] == [True, False, True, True, False]


@pytest.mark.parametrize("criterion", CRITERIA)
def test_zeros_nan_and_infinity(criterion):
    special = np.float32([0, np.nan, np.inf, -np.inf, *[1] * 100000])
    for same in (special, np.zeros(5), np.zeros((0, 3)), np.float32(np.nan)):
        report = npu.compare(same, same, criterion)
        assert (report.passed, report.max_rel_error, report.diagnosis) == (True, 0, None)
    for at, value in ((0, np.nan), (1, 0), (2, -np.inf), (3, 1), (4, np.inf)):
        report = npu.compare(
            np.where(np.arange(special.size) == at, value, special).astype("f4"), special, criterion
        )
        assert (report.passed, report.nonfinite_mismatches, report.worst_index) == (False, 1, (at,))
    assert not npu.compare(np.ones(5), np.zeros(5), criterion)
    assert npu.compare([-0.0], [0.0], criterion).passed == (criterion != "exact")


@pytest.mark.parametrize("criterion", CRITERIA)
def test_integers_must_be_equal(criterion):
    large = np.full(100000, 2**62, np.int64)
    report = npu.compare(large + (np.arange(large.size) == 7), large, criterion)
    assert (report.passed, report.mismatches, report.max_abs_error) == (False, 1, 1)
    assert not npu.compare([2**53 + 1], [2.0**53], "exact")
    assert npu.compare(np.int8([1, -2]), np.int64([1, -2]), criterion)


def test_figures_say_what_they_leave_out():
    report = npu.compare([3, 5, np.nan, np.inf], [3.0, 4.0, 1.0, np.inf])
    assert (report.left_out, report.mean_rel_error) == (2, pytest.approx(0.125))
    assert "these leave out 2 with NaN or infinity" in str(report)
    assert "leave out" not in str(npu.compare([3.0, 5.0], [3.0, 4.0]))

    report = npu.compare(np.full(3, np.nan), [1.0, 2.0, 3.0])
    assert np.isnan([report.max_abs_error, report.max_rel_error, report.mean_rel_error]).all()
    assert report.cosine is None
    assert "errors: not measured" in str(report)
    assert "cosine" not in str(report)


def test_a_report_shows_in_a_notebook_as_it_prints():
    formatters = pytest.importorskip("IPython.core.formatters")
    report = npu.compare([3.0, 5.0], [3.0, 4.0])
    assert formatters.PlainTextFormatter()(report) == str(report)
    assert str(report).startswith("FAILED by the criterion cann\nmismatches: 1 of 2")


def test_the_figures():
    report = npu.compare(npu.tensor([[3.0, 5.0]], "NZ"), [[3, 4]])
    assert (report.max_abs_error, report.mismatches, report.worst_index) == (1, 1, (0, 1))
    assert (report.max_rel_error, report.mean_rel_error) == pytest.approx((0.25, 0.125))
    assert report.cosine == pytest.approx(29 / 5 / 34**0.5)
    assert "1 of 2, the worst at (0, 1)" in str(report)
    assert not npu.compare(np.complex64([1 + 1j]), np.complex64([1 - 1j]))
    with pytest.raises(ValueError, match="cann, cann_relative, msprobe"):
        npu.compare([1], [1], "close")


@pytest.mark.parametrize(
    ("dtype", "passing", "failing"),
    [
        ("float16", 0.09, 0.11),
        ("bfloat16", 0.09, 0.11),
        ("float8_e4m3fn", 1, 1.125),
        ("float8_e5m2", 1, 1.25),
    ],
)
def test_the_cap_on_one_error_at_zero(dtype, passing, failing):
    for error, passed in ((passing, True), (failing, False)):
        actual = np.array([error] + [0] * 99).astype(getattr(ml_dtypes, dtype, dtype))
        report = npu.compare(actual, np.zeros(100))
        assert (report.passed, report.mismatches) == (passed, 1)
    assert "mismatches: 200 of 20000" in str(npu.compare(*off_by(2**-9, 200, np.float16)))


def softmax(x):
    return (y := np.exp(x - x.max(-1, keepdims=True))) / y.sum(-1, keepdims=True)


KERNELS = {
    "matmul": lambda x, w: x @ (w / 8),
    "softmax": lambda x, w: softmax(3 * x),
    "gelu": lambda x, w: x / 2 * (1 + np.tanh(0.7978846 * (x + 0.044715 * x**3))),
    "layer_norm": lambda x, w: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * w,
}


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_correct_kernel_passes_by_default_and_a_faulty_one_fails(kernel, dtype):
    """The kernel computes in float32 and rounds its result, as those of the device do."""
    dtype = getattr(ml_dtypes, dtype, dtype)
    x, w = np.random.default_rng(0).standard_normal((2, 256, 256)).astype(dtype).astype(np.float32)
    golden, output = kernel(x.astype(np.float64), w.astype(np.float64)), kernel(x, w)
    assert npu.compare(output.astype(dtype), golden)
    unwritten, one_nan = output.copy(), output.copy()
    unwritten[-16:], one_nan[3, 5] = 0, np.nan
    for faulty in (unwritten, one_nan, output.T, np.roll(output, 1), 2 * output):
        report = npu.compare(faulty.astype(dtype), golden)
        # Nearly all of a softmax is below the tolerance of an eight-bit float.
        assert not report or (np.dtype(dtype).itemsize == 1 and "too small" in report.warning)


def test_a_pass_on_tiny_values_says_so():
    x = np.random.default_rng(0).standard_normal(100).astype(np.float16)
    for options in ({}, {"criterion": "torch_npu"}, {"criterion": "msprobe"}, {"atol": 1e-3}):
        report = npu.compare(x / 5000, x / 10000, **options)
        assert report.passed
        assert "warning: 100% of the non-zero expected values are too small" in str(report)
        assert npu.compare(x * (x > 1), x * (x > 1), **options).warning is None
    with pytest.warns(UserWarning, match="too small"):
        npu.testing.assert_tensors_close(x / 5000, x / 10000)


def test_rtol_and_atol_are_numpys():
    rng = np.random.default_rng(0)
    for _ in range(50):
        expected = rng.standard_normal(3) * 10 ** rng.uniform(-2, 2)
        actual = expected + rng.standard_normal(3) / 100
        for given in ({"rtol": 0.01}, {"atol": 0.01}, {"rtol": 0.01, "atol": 0.005}, {"rtol": 0}):
            close = np.isclose(actual, expected, **{"rtol": 0, "atol": 0} | given)
            report = npu.compare(actual, expected, **given)
            assert (report.passed, report.mismatches) == (close.all(), (~close).sum())
    assert npu.compare(np.int8([1, 127]), np.int8([2, 126]), atol=1).criterion == "allclose(rtol=0, atol=1)"
    npu.testing.assert_tensors_close(np.int8([1, 127]), np.int8([2, 126]), atol=1)
    for options in ({"rtol": -1}, {"atol": np.nan}, {"rtol": "1"}, {"criterion": "exact", "atol": 1}):
        with pytest.raises((ValueError, TypeError), match="tol"):
            npu.compare([1], [1], **options)


def test_msprobes_special_cases():
    assert not npu.compare(np.zeros(100), np.full(100, 5e-4), "msprobe")
    assert not npu.compare(np.full(100, 5e-4), np.full(100, 1e-17), "msprobe")
    assert npu.compare([1e-5], [-1e-5], "msprobe")
    # One error above 0.001 is allowed, and the type's epsilon hides the others.
    expected = np.array([100, *[0] * 1999], ml_dtypes.bfloat16)
    for error, passed in ((0.9e-3 * 2**-8, True), (1.1e-3 * 2**-8, False)):
        actual = np.array([101, *[error] * 1999], ml_dtypes.bfloat16)
        assert npu.compare(actual, expected, "msprobe").passed == passed


@pytest.mark.parametrize(("dtype", "passed"), [(np.float16, True), (np.float32, False)])
def test_msprobe_divides_by_the_epsilon_of_the_expected_side(dtype, passed):
    """At zero, 2^-21 is under a thousandth of float16's epsilon, and four times float32's."""
    actual = np.array([101, *[2**-21] * 1999], np.float16)
    expected = np.array([100, *[0] * 1999], dtype)
    assert npu.compare(actual, expected, "msprobe").passed == passed


@pytest.mark.parametrize(("larger", "passed"), [(1_000_100.005, True), (1_000_100.015, False)])
def test_torch_npus_error_is_relative_to_the_larger_side(larger, passed):
    """The limit is 1e-4 of the larger value, which is 100.01. That of the smaller one would be 100."""
    assert npu.compare([larger], [1e6], "torch_npu").passed == passed
    assert npu.compare([1e6], [larger], "torch_npu").passed == passed


def test_integers_must_equal_a_golden_that_was_saved_as_floats():
    assert not npu.compare(np.int32([100_001]), np.float64([100_000]))
    assert npu.compare(np.float32([100_001]), np.int32([100_000]), "cann_relative")


@pytest.mark.parametrize(
    ("side", "says"), [("a.npy", "npu.load"), (None, "got None"), ({"w": 1}, "array of numbers")]
)
def test_what_is_no_array(side, says):
    with pytest.raises(TypeError, match=f"expected must be.*{says}"):
        npu.compare([1], side)


@pytest.mark.parametrize("scale", [1.0, 1e200])
def test_the_figures_add_up_over_many_chunks(scale):
    rng = np.random.default_rng(0)
    e = rng.standard_normal(50_000) * np.logspace(-3, 3, 50_000)
    a = e + rng.normal(0, 0.1, e.size)
    report, relative = (
        npu.compare(a * scale, e * scale, atol=0.2 * scale),
        abs(a - e) / (abs(e) + 1e-7 / scale),
    )
    assert (report.mismatches, report.worst_index) == ((abs(a - e) > 0.2).sum(), (abs(a - e).argmax(),))
    assert (report.mean_rel_error, report.max_rel_error) == pytest.approx((relative.mean(), relative.max()))
    assert report.cosine == pytest.approx(a @ e / np.linalg.norm(a) / np.linalg.norm(e), abs=1e-12)
