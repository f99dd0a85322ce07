"""What runs in NumPy: casts beside PyTorch and a copy, and `compare` beside `np.allclose`."""

import functools
from collections.abc import Iterator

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


def compare_rows() -> Iterator[list[str]]:
    rng = np.random.default_rng(0)
    golden = rng.standard_normal((4096, 4096), np.float32).astype(np.float16)
    close, one_tile = golden.copy(), golden.copy()
    close.view(np.uint16)[::2] ^= 1
    one_tile[32:48, 64:80] += 1
    cases = {
        f"Passes by `{name}`": (close, {"criterion": name})
        for name in ("cann", "cann_relative", "msprobe", "torch_npu")
    }
    cases |= {
        "Passes by `exact`": (golden.copy(), {"criterion": "exact"}),
        "Passes by `rtol`": (close, {"rtol": 1e-2, "atol": 1e-3}),
    }
    cases |= {
        "A wrong layout": (npu.to_physical(golden, "NZ").reshape(golden.shape), {}),
        "One wrong tile": (one_tile, {}),
        "A shift": (np.roll(golden, 16), {}),
        "Noise, with no cause": (golden + rng.normal(0, 0.1, golden.shape).astype(np.float16), {}),
    }
    cases["Passes by `cann_relative`"] = (
        np.where(abs(golden) > 1e-3, close, golden),
        {"criterion": "cann_relative"},
    )
    cases["Passes by `cann`, ten times the size"] = (np.tile(close, (10, 1)), {})
    for name, (actual, options) in cases.items():
        expected = np.tile(golden, (len(actual) // len(golden), 1))
        ours = functools.partial(npu.compare, actual, expected, **options)
        report = ours()
        assert report.passed == name.startswith("Passes") and bool(report.diagnosis) == name.startswith(
            ("A ", "One")
        )
        times = medians({"ours": ours, "peer": functools.partial(np.allclose, actual, expected)}, 3)
        most_time, most_scratch = (0.5, 1) if report.passed else (1.5, 4)
        yield [
            name,
            f"{times['ours'] * 1e3:.0f}",
            against(times["ours"] / times["peer"], most_time, at_most=True),
            against(peak_bytes(ours) / actual.nbytes, most_scratch, at_most=True),
        ]


if __name__ == "__main__":
    print_machine("numpy", "torch")
    sides = [
        f"{side}: {figure}"
        for side in ("To", "From")
        for figure in ("over torch", "of a copy's speed", "peak / result")
    ]
    print_table(["Cast", *sides], cast_rows())
    print_table(
        ["`compare`", "ms", "Time over `np.allclose`'s (at most)", "Scratch, in inputs (at most)"],
        compare_rows(),
    )
