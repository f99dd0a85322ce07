import ml_dtypes
import numpy as np
import pytest

import jaxnpu as npu

CRITERIA = ["cann", "msprobe", "torch_npu", "exact"]


def off_by(error, count, dtype=np.float32, size=20000, level=64):
    """`count` of `size` equal values have this relative error."""
    expected = np.full(size, level, np.float64)
    return np.where(np.arange(size) < count, expected * (1 + error), expected).astype(dtype), expected


@pytest.mark.parametrize(
    ("criterion", "dtype", "passing", "failing"),
    [
        ("cann", np.float32, (2**-14, 20000), (2**-12, 20000)),  # the mean
        ("cann", np.float32, (9 * 2**-13, 1), (11 * 2**-13, 1)),  # the maximum
        ("cann", np.float16, (9 * 2**-10, 1), (11 * 2**-10, 1)),
        ("cann", ml_dtypes.bfloat16, (9 * 2**-7, 1), (11 * 2**-7, 1)),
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
    assert [npu.compare(*pair, name).passed for name in CRITERIA] == [False, True, True, False]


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


def test_the_figures():
    report = npu.compare(npu.tensor([[3.0, 5.0]], "NZ"), [[3, 4]])
    assert (report.max_abs_error, report.mismatches, report.worst_index) == (1, 1, (0, 1))
    assert (report.max_rel_error, report.mean_rel_error) == pytest.approx((0.25, 0.125))
    assert report.cosine == pytest.approx(29 / 5 / 34**0.5)
    assert "1 of 2, the worst at (0, 1)" in str(report)
    assert not npu.compare(np.complex64([1 + 1j]), np.complex64([1 - 1j]))
    with pytest.raises(ValueError, match="cann, msprobe"):
        npu.compare([1], [1], "close")
