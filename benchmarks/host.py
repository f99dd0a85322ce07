"""What runs in NumPy: casts beside PyTorch and a copy, and `compare` beside `np.allclose`."""

import functools
from collections.abc import Iterator

import ml_dtypes
import numpy as np
import torch
from harness import against, medians, peak_bytes, print_machine, print_table
from tensors import blocked, unblocked

import jaxnpu as npu


def cast_rows() -> Iterator[list[str]]:
    cases = [("NZ", (4000, 4001), dtype) for dtype in ("int8", "float16", "float32")]
    cases += [
        ("NZ", (40000, 4001), "float16"),
        ("5HD", (32, 67, 56, 56), "float16"),
        ("5HD", (320, 67, 56, 56), "float16"),
    ]
    for format, shape, dtype in cases:
        x = np.random.default_rng(0).integers(0, 99, shape, np.int8).astype(dtype)
        tiles, row = npu.to_physical(x, format), [f"{format} {'x'.join(map(str, shape))} {dtype}"]
        for ours, peer in (
            (
                functools.partial(npu.to_physical, x, format),
                functools.partial(blocked, torch.from_numpy(x), format, tiles.shape[-1]),
            ),
            (
                functools.partial(npu.to_logical, tiles, format, shape),
                functools.partial(unblocked, torch.from_numpy(tiles), format, shape),
            ),
        ):
            times = medians({"ours": ours, "torch": peer, "copy": x.copy}, 5)
            row += [f"{times['torch'] / times['ours']:.2f}", f"{times['copy'] / times['ours']:.0%}"]
            row += [against(peak_bytes(ours) / ours().nbytes, 1.15, at_most=True)]
        yield row


def compare_row(name: str, actual: np.ndarray, expected: np.ndarray, **options: object) -> list[str]:
    ours = functools.partial(npu.compare, actual, expected, **options)
    report = ours()
    times = medians({"ours": ours, "peer": functools.partial(np.allclose, actual, expected)}, 3)
    most_time, most_scratch = (0.5, 1) if report.passed else (1, 4)
    return [
        name,
        "passes" if report.passed else report.diagnosis_kind or "none",
        f"{times['ours'] * 1e3:.0f}",
        against(times["ours"] / times["peer"], most_time, at_most=True),
        against(peak_bytes(ours) / actual.nbytes, most_scratch, at_most=True),
    ]


def passing_rows(golden: np.ndarray) -> Iterator[list[str]]:
    close = golden.copy()
    close.view(np.uint16)[::2] ^= 1
    for name in ("cann", "msprobe", "torch_npu"):
        yield compare_row(f"By `{name}`", close, golden, criterion=name)
    close_unless_tiny = np.where(abs(golden) > 1e-3, close, golden)
    yield compare_row("By `cann_relative`", close_unless_tiny, golden, criterion="cann_relative")
    yield compare_row("By `exact`", golden.copy(), golden, criterion="exact")
    yield compare_row("By `rtol`", close, golden, rtol=1e-2, atol=1e-3)
    yield compare_row("By `cann`, ten times the size", np.tile(close, (10, 1)), np.tile(golden, (10, 1)))


def failures(golden: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yields outputs that fail. Those with no cause go through every row of the table of causes."""
    rng = np.random.default_rng(1)
    noise = rng.standard_normal(golden.shape, np.float32).astype(golden.dtype)

    def with_part(index: object, values: object) -> np.ndarray:
        output = golden.copy()
        output[index] = values
        return output

    yield "A wrong layout", npu.to_physical(golden, "NZ", c0=16).reshape(golden.shape)
    yield "Blocks tiled alone", npu.to_physical(golden.reshape(-1, 64, 4096), "NZ").reshape(golden.shape)
    yield "A shift", np.roll(golden, 16)
    yield "Reversed rows", golden[:, ::-1].copy()
    yield "A tail of NaNs", with_part(np.s_[3000:], np.nan)
    yield "A factor", golden / 8
    yield "A missing bias", golden - noise[0]
    yield "A clip", golden.clip(-2, 2)
    yield "Through float8", golden.astype(ml_dtypes.float8_e4m3fn).astype(golden.dtype)
    yield "A stale tile", with_part(np.s_[4080:, 64:80], golden[:16, :16])
    yield "One tile of noise", with_part(np.s_[32:48, 64:80], noise[:16, :16])
    yield "A little noise", golden + noise / 500
    yield "Much noise", golden + noise / 10


def compare_rows() -> Iterator[list[str]]:
    golden = np.random.default_rng(0).standard_normal((4096, 4096), np.float32)
    half = golden.astype(np.float16)
    yield from passing_rows(half)
    for name, actual in failures(half):
        yield compare_row(name, actual, half)
    # NumPy has fast loops for float32, which it lacks for float16. `compare` works in float64 for both.
    yield compare_row("Equal, in float32", golden.copy(), golden)
    yield compare_row("Noise, in float32", golden + half[::-1] / 10, golden)


if __name__ == "__main__":
    print_machine("numpy", "torch")
    sides = [
        f"{side}: {figure}"
        for side in ("To", "From")
        for figure in ("over torch", "of a copy's speed", "peak / result")
    ]
    print_table(["Cast", *sides], cast_rows())
    print_table(
        ["`compare`", "Result", "ms", "Time over `np.allclose`'s (at most)", "Scratch, in inputs (at most)"],
        compare_rows(),
    )
