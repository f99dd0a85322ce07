"""Planted faults over seeded shapes, and noise that must get no cause."""

import ml_dtypes
import numpy as np
import pytest

import jaxnpu as npu
from tests.support import nz_by_formula, seeds

SEEDS = pytest.mark.parametrize("seed", range(12))


def golden(seed, dtype=np.float32, aligned=False, batch=()):
    rng = np.random.default_rng(seed)
    shape = 16 * rng.integers(2, 6, 2) + (0 if aligned else rng.integers(1, 16, 2))
    return rng.standard_normal((*batch, *shape)).astype(dtype), rng


def cause(actual, expected, criterion="cann"):
    report = npu.compare(actual, expected, criterion)
    assert not report.passed
    return report.diagnosis


@SEEDS
def test_another_format(seed):
    x, _ = golden(seed, aligned=seed % 2, batch=(2,) * (seed % 3 == 0))
    c0 = (8, 16)[seed // 2 % 2]
    tiles, says = nz_by_formula(x * np.float32(1.00001), c0), f"this is FRACTAL_NZ with C0 = {c0}, read as ND"
    assert cause(tiles, x) == cause(tiles.ravel(), x) == says
    assert cause(tiles.ravel()[: x.size].reshape(x.shape), x) == says
    assert f"side is FRACTAL_NZ with C0 = {c0}, read as ND" in cause(
        x, tiles.ravel()[: x.size].reshape(x.shape)
    )
    assert cause(x, tiles) == says.replace("this", "the expected side")


@SEEDS
def test_another_c0(seed):
    x, _ = golden(seed, aligned=True)
    misread = npu.from_physical(nz_by_formula(x, 8).ravel(), "NZ", x.shape, c0=16)
    says = "this is FRACTAL_NZ with C0 = 8, read as FRACTAL_NZ with C0 = 16"
    assert cause(misread, x) == cause(np.asarray(misread), x) == says
    assert cause(npu.to_logical(x.ravel(), "NZ", x.shape, c0=16), x).startswith(
        "this is ND, read as FRACTAL_NZ"
    )


@pytest.mark.parametrize("format", ["NC1HWC0", "FRACTAL_Z", "NHWC", "HWCN"])
def test_convolution_formats(format):
    x = np.random.default_rng(0).standard_normal((16, 32, 3, 5), np.float32)
    assert cause(npu.to_physical(x, format, axes="NCHW").reshape(x.shape), x).startswith(f"this is {format} ")


@SEEDS
def test_a_transpose(seed):
    x, _ = golden(seed)
    assert cause(x.T, x) == cause(x.T.reshape(x.shape), x) == "this is the transpose, read as ND"
    assert "transpose" in cause(x.reshape(x.shape[::-1]).T, x)
    x, _ = golden(seed, batch=(3,))
    assert "axes (0, 2, 1)" in cause(x.mT, x)


@SEEDS
@pytest.mark.parametrize("criterion", ["cann", "exact"])
def test_another_type(seed, criterion):
    x, rng = golden(seed, np.float16)
    assert (
        cause(x.astype(ml_dtypes.bfloat16).view(np.float16), x, criterion)
        == "this is bfloat16, read as float16"
    )
    counts = rng.integers(-999, 999, x.shape, np.int32)
    assert (
        cause(counts.astype(np.float32).view(np.int32), counts, criterion) == "this is float32, read as int32"
    )
    assert cause(counts.byteswap(), counts, criterion) == "this is in the other byte order"


@SEEDS
def test_a_shift(seed):
    x, rng = golden(seed)
    by = int(rng.integers(1, 16))
    assert cause(np.roll(x, by), x).startswith(f"this is shifted by {by} ")
    assert (
        cause(np.roll(x, -by, 0), x)
        == f"this is shifted by {by} along axis 0: values come earlier than expected"
    )
    far = np.append(np.zeros(200 + by, np.float32), x)[: x.size].reshape(x.shape)
    assert cause(far, x).startswith(
        (f"this is shifted by {200 + by} in memory", "this is shifted by 4 along")
    )


@SEEDS
def test_where_errors_gather(seed):
    x, rng = golden(seed)
    rows, columns = x.shape
    at = int(rng.integers(columns // 2))
    for region, says in [
        (np.s_[16:32, :16], "one tile: rows 16 to 31, columns 0 to 15"),
        (np.s_[:, columns // 16 * 16 :], "column" if columns % 16 == 1 else "the tail block: columns"),
        (np.s_[at % rows], f"row {at % rows}"),
        (np.s_[:, at], f"column {at}"),
        (np.s_[rows - 20 :], f"the tail, from flat element {(rows - 20) * columns} on"),
    ]:
        broken = x.copy()
        broken[region] = rng.choice([0, 9, np.nan])
        assert f"mismatches lie in {says}" in cause(broken, x)


def test_shifts_of_small_sparse_and_nearly_constant_data():
    x, rng = golden(0)
    for data in (x * 1e-4, 1 + x / 50, x * (rng.random(x.shape) < 0.03), np.exp(x) / 5000):
        assert cause(np.roll(data, 9, 1), data).startswith("this is shifted by 9 along axis 1")


@pytest.mark.parametrize(
    ("shape", "region", "says"),
    [
        ((20, 20), np.s_[16:], "the tail block: rows 16 to 19"),
        ((32, 32), np.s_[:16, :16], "one tile: rows 0 to 15, columns 0 to 15"),
        ((100,), np.s_[64:], "the tail, from flat element 64 on"),
        ((64, 64), np.s_[16:32], "the box [16:32, 0:64]"),
        ((1000,), np.s_[500:516], "the box [500:516]"),
    ],
)
def test_an_unwritten_part_of_constant_data_is_no_shift(shape, region, says):
    broken = np.ones(shape, np.float16)
    broken[region] = 0
    assert cause(broken, np.ones(shape, np.float16)).endswith(says)


@SEEDS
def test_a_bad_row_among_rounding_errors(seed):
    x, rng = golden(seed, np.float16)
    rounded = (x * (1 + 7e-4 * rng.standard_normal(x.shape))).astype(np.float16)
    assert npu.compare(rounded, x, "cann_relative")
    rounded[5] = 0
    assert cause(rounded, x).endswith("mismatches lie in row 5")
    noise = rng.standard_normal(x.shape).astype(np.float16)
    noise[0] = x[0]
    assert cause(noise, x) is None


@pytest.mark.parametrize("seed", seeds(40, quick=4))
def test_noise_gets_no_cause(seed):
    rng = np.random.default_rng(seed)
    shape = (*rng.choice([1, 2, 3, 15, 16, 17, 33], rng.integers(0, 3)), rng.choice([5, 17, 32]))
    for x in (rng.standard_normal(shape, np.float32), np.ones(shape, np.float32), rng.integers(0, 3, shape)):
        noise = rng.standard_normal(shape)
        for noisy in (x + noise, x * (1 + noise / 50), np.where(rng.random(shape) < 0.03, 7, x), noise):
            report = npu.compare(
                noisy.astype(x.dtype), x, ["cann", "msprobe", "torch_npu", "exact"][seed % 4]
            )
            is_off_by_one = x.dtype.kind == "i" and report.max_abs_error == 1
            assert report.diagnosis is None or (is_off_by_one and report.diagnosis_kind == "rounding")


def test_shapes_that_differ():
    x = np.arange(6.0)
    assert cause(x, x.reshape(2, 3)) == "the values agree in order, but the shapes are (6,) and (2, 3)"
    assert cause(x[1:], x) == "the shape is (5,), not (6,)"


@pytest.mark.parametrize(
    ("shape", "dtype", "pitch"),
    [
        ((2, 9), "float16", 16),
        ((2, 5), "float32", 8),
        ((20, 9), "float16", 16),
        ((3, 7, 50), "float32", 56),
        ((40, 33), "int8", 64),
        ((30, 20), "float32", 23),
    ],
)
@pytest.mark.parametrize("filling", [0, 99])
def test_a_wrong_row_pitch(shape, dtype, pitch, filling):
    x = (20 * np.random.default_rng(0).standard_normal(shape)).astype(dtype)
    padded = np.full((*shape[:-1], pitch), filling, dtype)
    padded[..., : shape[-1]] = x
    says = f"has another row pitch: rows are {pitch} elements apart, not {shape[-1]}"
    for buffer in (padded.ravel()[: x.size].reshape(shape), padded, padded.ravel()):
        assert f"this {says}" in cause(buffer, x)
        assert f"the expected side {says}" in cause(x, buffer)


@pytest.mark.parametrize(
    ("shape", "regions", "says"),
    [
        ((64, 64), [np.s_[57:]], "rows 57 to 63, the box [57:64, 0:64]"),
        ((64, 64), [np.s_[:, 48:]], "columns 48 to 63, the box [0:64, 48:64]"),
        ((40, 50), [np.s_[35:]], "the tail, from flat element 1750 on: rows 35 to 39"),
        ((40, 60), [np.s_[:, 55:]], "columns 55 to 59, the box [0:40, 55:60]"),
        ((64, 64), [np.s_[18:22, 3:9]], "rows 18 to 21, columns 3 to 8, the box [18:22, 3:9]"),
        (
            (40, 50),
            [np.s_[32:], np.s_[:, 48:]],
            "the tail block: columns 48 to 49, and in the tail block: rows 32 to 39",
        ),
        (
            (2, 31, 31),
            [np.s_[:, 16:], np.s_[..., 16:]],
            "the tail block: columns 16 to 30, and in the tail block: rows 16 to 30",
        ),
        ((200, 47), [np.s_[:, 32:], np.s_[5]], "row 5, and in the tail block: columns 32 to 46"),
        ((64, 64), [np.s_[3], np.s_[40]], "row 3, and in row 40"),
        ((64, 64), [np.s_[3], np.s_[:, 40]], "row 3, and in column 40"),
        ((1000,), [np.s_[10:30], np.s_[700:750]], "the box [10:30], and in the box [700:750]"),
    ],
)
def test_the_tightest_region_or_two(shape, regions, says):
    x = 1 + np.random.default_rng(0).random(shape, np.float32)
    broken, unwritten = x.copy(), x.copy()
    for region in regions:
        broken[region] = -np.random.default_rng(1).random(x[region].shape)
        unwritten[region] = 0
    report = npu.compare(broken, x)
    assert cause(unwritten, x).endswith(f"as if it was never written; {report.diagnosis}")
    assert report.diagnosis == f"{report.mismatches} of the {report.mismatches} mismatches lie in {says}"
    assert report.diagnosis_kind == "region"


@pytest.mark.parametrize("criterion", ["cann", "msprobe", "torch_npu"])
def test_few_or_tiny_values_prove_no_cause(criterion):
    for actual, expected in [([1e-5] * 8, [-1e-5] * 8), ([1] * 64, [0] * 64), ([1, 2], [1e-5, 1e-6])]:
        assert npu.compare(np.float32(actual), np.float32(expected), criterion).diagnosis is None
    assert cause(np.int16([256]), np.int16([1]), criterion) is None


@pytest.mark.parametrize("pair", [(1.0, [1.0]), ([1.0], 1.0), (1.0, [[2.0, 1.0]])])
def test_a_scalar_beside_an_array_fails_for_its_shape(pair):
    report = npu.compare(*pair)
    assert not report.passed
    assert "shape" in str(report)
