"""The table of causes: an example of each row, faults planted at random, and the bugs of real kernels."""

import re
from typing import get_args

import ml_dtypes
import numpy as np
import pytest

import jaxnpu as npu
from jaxnpu._src.accuracy.arithmetic.scope import Scope
from jaxnpu._src.accuracy.causes import CAUSES
from jaxnpu._src.accuracy.comparison import Comparison
from jaxnpu._src.accuracy.criteria import Judge
from jaxnpu._src.accuracy.report import DiagnosisKind
from jaxnpu._src.placement.buffers import on_host
from tests.accuracy.planted import CRITERIA, FLOATS, PLANTERS, causeless_pair, plant, tiled_by_blocks
from tests.support import seeds

RNG = np.random.default_rng(0)
X, W, BIAS = RNG.standard_normal((70, 96)), RNG.standard_normal((96, 50)), RNG.uniform(1, 2, 50)
PRODUCT = X @ W + BIAS
SCORES = np.where(np.tri(33), 3 * RNG.standard_normal((2, 3, 33, 33)), -np.inf)
GOLDEN = PRODUCT.astype(np.float32)
CODES = np.rint(3 * PRODUCT).astype(np.int8)
SUMS = np.rint(5000 * PRODUCT).astype(np.int32)


def with_part(golden, index, values):
    output = golden.copy()
    output[index] = values
    return output


EXAMPLES = [  # one for each row of the table, in its order: an output for GOLDEN, and words of its diagnosis
    (GOLDEN[::-1], "this is reversed along axis 0"),
    (
        tiled_by_blocks(GOLDEN, 32),
        "blocks of 32 rows, each tiled alone as FRACTAL_NZ with C0 = 16, read as ND",
    ),
    (GOLDEN.view(np.int32), "float32, read as int32"),
    (GOLDEN.byteswap(), "the other byte order"),
    (GOLDEN - 2.5, "this is the expected values plus -2.5"),
    (np.roll(GOLDEN, 3, axis=1), "shifted by 3 along axis 1"),
    (np.full_like(GOLDEN, np.nan), "this is all NaN"),
    (
        with_part(GOLDEN, np.s_[32:48, 16:32], GOLDEN[:16, :16]),
        "from (32, 16) on repeat those from (0, 0) on",
    ),
    (np.pad(GOLDEN, ((0, 0), (0, 6))), "rows are 56 elements apart"),
    (GOLDEN * np.float32(128**-0.5), "times 0.08839, which is about 1/sqrt(128)"),
    (GOLDEN.clip(max=6), "this is the expected values clipped above at 6"),
    (GOLDEN.astype(ml_dtypes.bfloat16).astype(np.float32), "rounded through bfloat16"),
    (GOLDEN * np.arange(1, 71, dtype=np.float32)[:, None], "for each row, from 1 to 70: 1, 2, 3, ..."),
    (GOLDEN + np.arange(5, 55, dtype=np.float32), "for each column, from 5 to 54: 5, 6, 7, ..."),
    (np.floor(GOLDEN).astype(np.int32), "off by one at most, always down"),
    (with_part(GOLDEN, 5, X[0, :50]), "50 of the 50 mismatches lie in row 5"),
    (GOLDEN[1:], "the shape is (69, 50), not (70, 50)"),
]


@pytest.mark.parametrize(
    ("cause", "example"), list(zip(CAUSES, EXAMPLES, strict=True)), ids=[cause.kind for cause in CAUSES]
)
def test_each_row_finds_its_example_and_no_earlier_row_does(cause, example):
    actual, says = example
    report = npu.compare(actual, GOLDEN)
    assert report.diagnosis_kind == cause.kind
    assert says in report.diagnosis

    comparison = Comparison.of(on_host(actual), on_host(GOLDEN), Judge("cann"))
    comparison = comparison._replace(mismatches=report.mismatch_mask, worst_error=report.max_abs_error or 0)
    with np.errstate(all="ignore"):
        assert next(cause.search(Scope(comparison))) == (cause.kind, report.diagnosis)


def test_the_table_has_every_kind_and_its_tiers_in_order():
    assert {cause.kind for cause in CAUSES} == set(get_args(DiagnosisKind))
    assert list(CAUSES) == sorted(CAUSES, key=lambda cause: cause.tier)


@pytest.mark.parametrize("rounds", [1, pytest.param(4, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", PLANTERS)
def test_planted_faults_are_named(kind, rounds):
    rng = np.random.default_rng(rounds - 1)
    named = []
    for dtype in FLOATS * rounds:
        for rank in (1, 2, 3, 4):
            criterion = rng.choice(CRITERIA)
            # Misread bytes must pass the criterion itself, and only `cann` forgives nearly all such noise.
            is_noisy = criterion == "cann" or kind not in ("layout", "pitch", "shift")
            pair = plant(kind, dtype, rank, rng, is_noisy=is_noisy)
            report = None if pair is None else npu.compare(*pair, criterion)
            if report is not None and not report.passed:
                named.append(report.diagnosis_kind)
    assert named
    assert named.count(kind) >= 0.95 * len(named), named


@pytest.mark.parametrize("seed", seeds(20, quick=1))
def test_of_a_thousand_unrelated_or_noisy_pairs_none_gets_a_cause(seed):
    rng = np.random.default_rng(seed)
    reports = [npu.compare(*causeless_pair(rng), rng.choice(CRITERIA)) for _ in range(50)]
    assert sum(not report.passed for report in reports) > 35
    assert [report.diagnosis for report in reports if report.diagnosis] == []


def exponentials(scores):
    return np.exp(scores - scores.max(axis=-1, keepdims=True))


def rms_norm(x, count):
    return x / np.sqrt(np.square(x).sum(axis=-1, keepdims=True) / count)


SOFTMAX = exponentials(SCORES) / exponentials(SCORES).sum(axis=-1, keepdims=True)
HEADS = X.reshape(70, 3, 2, 16)
BUGS = {
    "no bias in the tail": (
        with_part(PRODUCT, np.s_[64:], (X @ W)[64:]),
        PRODUCT,
        "^part of this .* one offset for each column, .* in the tail block: rows 64 to 69$",
    ),
    "the last tile added twice": (
        with_part(PRODUCT, np.s_[64:, 48:], 2 * PRODUCT[64:, 48:]),
        PRODUCT,
        "times 2; .* one tile: rows 64 to 69, columns 48 to 49$",
    ),
    "one core of two idle": (
        with_part(PRODUCT, np.s_[1::2], 0),
        PRODUCT,
        "all 0 .* 35 of the 70 rows: 1, 3, 5 and",
    ),
    "only the first copy out": (
        with_part(PRODUCT.ravel(), np.s_[256:], np.nan).reshape(70, 50),
        PRODUCT,
        "all NaN .* flat elements 256 to 3499$",
    ),
    "an address that stays": (
        PRODUCT[np.arange(70) % 16],
        PRODUCT,
        r"from \(16, 0\) on repeat those from \(0, 0\)",
    ),
    "a stray ReLU": (np.maximum(PRODUCT, 0), PRODUCT, "clipped below at 0$"),
    "a bound that is seldom met": (PRODUCT.clip(0, 30), PRODUCT, "clipped below at 0 and above at 30$"),
    "a finite mask": (np.maximum(SCORES, -4096), SCORES, "clipped below at -4096$"),
    "no scale": (SCORES, SCORES / 8, r"times 8, which is about sqrt\(64\)$"),
    "no sum in the softmax": (
        exponentials(SCORES),
        SOFTMAX,
        "one factor for each row of each matrix, from 1 to",
    ),
    "a bias for each head": (SCORES + np.arange(1, 4)[:, None, None], SCORES, "each index of axis 1, from"),
    "padding in the mean": (rms_norm(X, 112), rms_norm(X, 96), "times 1.08$"),
    "rotary pairs": (
        HEADS.mT.reshape(X.shape),
        X,
        "interleaved along axis 1 in groups of 32, where two halves",
    ),
    "rotary halves": (X, HEADS.mT.reshape(X.shape), "in two halves along axis 1 in groups of 32, where"),
    "a flipped filter": (HEADS[..., ::-1, ::-1], HEADS, "reversed along axes 2 and 3$"),
    "a factor on values that vary little": (1.1 * (10 + PRODUCT / 30), 10 + PRODUCT / 30, r"times 1\.1$"),
}


@pytest.mark.parametrize(("dtype", "criterion"), [(np.float16, "cann"), (ml_dtypes.bfloat16, "msprobe")])
@pytest.mark.parametrize("bug", BUGS)
def test_the_bugs_of_kernels(bug, dtype, criterion):
    actual, expected, pattern = BUGS[bug]
    report = npu.compare(actual.astype(dtype), expected.astype(dtype), criterion)
    assert re.search(pattern, report.diagnosis), report.diagnosis


@pytest.mark.parametrize(
    ("actual", "expected", "kind", "says"),
    [
        (np.int8(3 * PRODUCT), CODES, "rounding", "always toward zero"),
        (np.ceil(3 * PRODUCT), np.float64(CODES), "rounding", "always up"),
        (with_part(CODES, (3, 4), CODES[3, 4] + 1), CODES, "rounding", "(1 too high, 0 too low)"),
        (CODES + RNG.integers(-1, 2, CODES.shape), CODES, "rounding", "in both directions"),
        (CODES + 3, CODES, "offset", "plus 3"),
        (np.arange(3, 53), np.arange(50), "offset", "plus 3"),
        (CODES // 2, CODES, "scale", "times 0.5"),
        (np.int32(SUMS * 0.37), SUMS, "scale", "times 0.37"),
        (SUMS.clip(-32768, 32767), SUMS, "saturation", "below at -32768 and above at 32767"),
        (np.int32(SUMS.astype(np.int16)), SUMS, "precision", "wrapped around through int16"),
        (
            (GOLDEN.view(np.uint32) >> 16 << 16).view(np.float32),
            GOLDEN,
            "precision",
            "toward zero through bfloat16",
        ),
        (
            np.float16(PRODUCT.astype(ml_dtypes.bfloat16)),
            np.float16(PRODUCT),
            "precision",
            "through bfloat16",
        ),
        (GOLDEN * np.float32(1.0005), GOLDEN, "scale", "times 1.000"),
        (np.zeros_like(CODES, bool), CODES > 0, "unwritten", "all 0"),
        ((GOLDEN + 1j)[:, ::-1], GOLDEN + 1j, "order", "reversed along axis 1"),
        (npu.tensor(-GOLDEN, "NZ"), GOLDEN, "scale", "times -1"),
    ],
)
def test_integers_and_other_types(actual, expected, kind, says):
    report = npu.compare(actual, expected)
    assert report.diagnosis_kind == kind
    assert says in report.diagnosis
    if kind == "rounding":
        assert "atol=1 forgives it" in report.diagnosis
        assert npu.compare(actual, expected, atol=1)


@pytest.mark.parametrize(("shape", "height"), [((128, 128), 64), ((2, 70, 50), 48), ((80, 40), 40)])
def test_blocks_of_rows_that_were_tiled_alone(shape, height):
    golden = np.random.default_rng(0).standard_normal(shape).astype(np.float16)
    buffer = tiled_by_blocks(golden, height)
    says = f"this is blocks of {height} rows, each tiled alone as FRACTAL_NZ with C0 = 16, read as "
    assert npu.compare(buffer, golden).diagnosis == says + "ND"
    if height % 16 == 0:  # or else the buffer is longer than the whole matrix in tiles
        for misread in (npu.from_physical(buffer, "NZ", shape), npu.to_logical(buffer, "NZ", shape)):
            assert npu.compare(misread, golden).diagnosis == says + "FRACTAL_NZ with C0 = 16"


def test_a_region_may_leave_out_mismatches_that_the_criterion_allows():
    output = with_part(GOLDEN, np.s_[64:], 0)
    output[[3, 20], [0, 49]] += 0.008
    report = npu.compare(output, GOLDEN)
    assert report.diagnosis.endswith(
        "never written; 300 of the 302 mismatches lie in the tail block: rows 64 to 69"
    )
    assert npu.compare(output, GOLDEN, rtol=1e-4).diagnosis_kind == "region"


def test_a_cause_must_mend_every_element():
    golden = np.random.default_rng(0).standard_normal((300, 300), np.float32)
    zero_tail = with_part(golden, np.s_[288:], 0)
    for faulty in (2 * golden, golden + golden[0], golden.clip(-1, 1), golden[::-1], zero_tail):
        assert npu.compare(faulty, golden).diagnosis_kind not in (None, "region")
        one_more_fault = with_part(faulty, (150, 7), 99)
        assert npu.compare(one_more_fault, golden).diagnosis_kind in (None, "region")


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (X[:, :80] @ W[:80] + BIAS, PRODUCT),  # a sum that misses terms
        (np.int8(PRODUCT > 0), np.int8(X[:, :50] > 0)),  # any two masks are off by one at most
        (1e-6 * X[:, :50], PRODUCT),  # a tiny factor would pass
        (np.float16(1000 + X[:, :50]), np.float16(PRODUCT / 100)),  # and so would a large offset
        (np.where(X[:, :50] > 1, 0, PRODUCT), PRODUCT),  # scattered zeros are no part
    ],
)
def test_what_only_resembles_a_cause(actual, expected):
    report = npu.compare(actual, expected)
    assert (report.passed, report.diagnosis) == (False, None)
