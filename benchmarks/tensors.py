"""Format casts, views and stack beside PyTorch and NumPy."""

import functools
import math
import time
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import torch
from harness import against, keep_freed_memory, medians, print_machine, print_table

import jaxnpu as npu

ROUNDS = 15


def blocked(x: Any, format: str, c0: int) -> Any:
    """The peers' cast: pad, reshape, permute, and copy."""
    is_numpy = isinstance(x, np.ndarray)
    extra = (-x.shape[0] % 16, -x.shape[1] % c0) if format == "NZ" else (0, -x.shape[1] % c0, 0, 0)
    if any(extra) and is_numpy:
        x = np.pad(x, [(0, n) for n in extra])
    elif any(extra):
        x = torch.nn.functional.pad(x, [n for after in extra[::-1] for n in (0, after)])
    if format == "NZ":
        return copied(x.reshape(len(x) // 16, 16, -1, c0), (2, 0, 1, 3))
    return copied(x.reshape(len(x), -1, c0, *x.shape[2:]), (0, 1, 3, 4, 2))


def unblocked(tiles: Any, format: str, shape: tuple[int, ...]) -> Any:
    if format == "NZ":
        x = copied(tiles, (1, 2, 0, 3)).reshape(tiles.shape[1] * 16, -1)
    else:
        x = copied(tiles, (0, 1, 4, 2, 3)).reshape(shape[0], -1, *shape[2:])
    return copied(x[: shape[0], : shape[1]], tuple(range(len(shape))))


def copied(x: Any, order: tuple[int, ...]) -> Any:
    return (
        np.ascontiguousarray(x.transpose(order))
        if isinstance(x, np.ndarray)
        else x.permute(order).contiguous()
    )


def cast_rows() -> Iterator[list[str]]:
    types = ("float16", "bfloat16", "int8", "float32")
    cases = [("NZ", (4096, 4096), dtype, 1.0 if dtype == "float32" else 1.1) for dtype in types]
    cases += [("NZ", (4000, 4001), dtype, 1.0) for dtype in types] + [
        ("5HD", (32, 67, 56, 56), "float16", 1.5)
    ]
    for format, shape, dtype, target in cases:
        plain = npu.tensor(np.random.default_rng(0).integers(0, 99, shape, np.int8), dtype=dtype)
        tiled = npu.format_cast(plain, format)
        row = [f"{format} {'x'.join(map(str, shape))} {dtype}"]
        for source, wanted, peer in (
            (plain, format, functools.partial(blocked, format=format, c0=tiled.c0)),
            (tiled, plain.format, functools.partial(unblocked, format=format, shape=shape)),
        ):
            host = np.array(source.data)
            work = {
                "ours": lambda source=source, wanted=wanted: npu.format_cast(
                    source, wanted
                ).block_until_ready(),
                "torch": functools.partial(peer, npu.tensor(host).to_torch()),
                "numpy": functools.partial(peer, host),
            }
            assert np.asarray(work["ours"]().data).tobytes() == work["numpy"]().tobytes()
            times = medians(work, ROUNDS)
            over_numpy = times["numpy"] / times["ours"]
            row += [against(times["torch"] / times["ours"], target)]
            row += [against(over_numpy, 2) if target == 1.1 else f"{over_numpy:.2f}"]
        yield row


VIEWS: dict[str, tuple[tuple[int, ...], Callable[[Any], Any]]] = {
    "Half the rows": ((4096, 4096), lambda t: t[2048:]),
    "A 2048x2048 block": ((4096, 4096), lambda t: t[1024:3072, 1024:3072]),
    "Every second column": ((4096, 4096), lambda t: t[:, ::2]),
    "Every third column": ((4096, 4096), lambda t: t[:, ::3]),
    "The transpose": ((4096, 4096), lambda t: t.T),
    "A transposed block": ((4096, 4096), lambda t: t[1024:3072, 1024:3072].T),
    "NCHW as NHWC": ((64, 64, 64, 64), lambda t: t.permute(0, 2, 3, 1)),
}


def view_row(name: str, shape: tuple[int, ...], view: Callable[[Any], Any]) -> list[str]:
    held, peer = [npu.ones(shape)], torch.ones(shape)
    new, peer_new = npu.ones(view(peer).shape), torch.ones(view(peer).shape)
    write = jax.jit(lambda t, new: npu.copy_into(view(t), new).base, donate_argnums=0)
    work = {
        "read": lambda: view(held[0]).to_array().block_until_ready(),
        "torch read": lambda: view(peer).clone(memory_format=torch.contiguous_format),
        "write": lambda: held.append(write(held.pop(), new).block_until_ready()),
        "torch write": lambda: view(peer).copy_(peer_new),
    }
    times = medians(work, ROUNDS)
    return [name, *(against(times[f"torch {kind}"] / times[kind], 0.5) for kind in ("read", "write"))]


def other_rows() -> Iterator[list[str]]:
    cast = jax.jit(lambda t: npu.format_cast(t, "NZ"))
    sized = {n: npu.ones((n, 4096), "float16") for n in (8192, 81920)}
    memory = cast.lower(sized[8192]).compile().memory_analysis()
    yield ["Scratch bytes of an aligned cast", against(memory.temp_size_in_bytes, 0, at_most=True)]
    times = medians({str(n): lambda t=t: cast(t).block_until_ready() for n, t in sized.items()}, 5)
    yield ["Time of a 640 MiB cast over a 64 MiB one (about 10)", f"{times['81920'] / times['8192']:.1f}"]

    t = npu.ones((1000, 8, 64), format="NZ")
    views = [
        "T",
        "transpose(0, 1)",
        "permute(2, 0, 1)",
        "view(-1, 64)",
        "reshape(1000, -1)",
        "flatten()",
        "squeeze()",
    ]
    views += ["unsqueeze(1)", "narrow(0, 2, 5)", "select(0, 3)", "expand(2, -1, -1, -1)", "unfold(2, 4, 2)"]
    views += ["diagonal()", "as_strided((4, 4), (4, 1))", "__getitem__(3)", "__getitem__((3, slice(2, 6)))"]
    costs = {
        view: min(timeit.repeat(f"t.{view}", globals={"t": t}, number=2000)) / 2000 * 1e6 for view in views
    }
    slowest = max(costs, key=costs.__getitem__)
    yield [
        f"Microseconds for the slowest of {len(views)} views, `{slowest}`",
        against(costs[slowest], 10, at_most=True),
    ]

    compilations = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compilations.append("backend_compile" in event)
    )
    for row in t:
        row.to_array()
    yield ["Compilations to read 1,000 rows of a FRACTAL_NZ tensor one by one", str(sum(compilations))]

    for format in ("ND", "NZ"):
        parts, worst = [npu.ones((64, 64), format=format)] * 1000, -math.inf
        for axis in range(3):
            jax.clear_caches()
            start = time.perf_counter()
            jax.jit(functools.partial(npu.stack, axis=axis)).lower(parts).compile()
            worst = max(worst, time.perf_counter() - start)
        yield [
            f"Seconds to compile a stack of 1,000 {format} tensors, worst axis",
            against(worst, 2.5, at_most=True),
        ]


if __name__ == "__main__":
    keep_freed_memory()
    print_machine("jax", "torch", "numpy")
    print_table(
        ["Cast", "To: over torch", "To: over NumPy", "From: over torch", "From: over NumPy"], cast_rows()
    )
    views = (view_row(name, *case) for name, case in VIEWS.items())
    print_table(["View of 64 MiB float32", "Read, over torch", "Donated write, over torch in place"], views)
    print_table(["Measure", "Figure (at most)"], other_rows())
