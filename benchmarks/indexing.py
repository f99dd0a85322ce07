"""Small reads and writes on large tiled tensors, beside plain arrays, under jit with donation."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from harness import against, medians, print_machine, print_table

import jaxnpu as npu

CALLS = 40  # in each round, since one is too short to time
INDICES = np.int32([3, 12, 0, 7, 15, 9, 4, 10])


class Case(NamedTuple):
    """A tensor, and an index that is made of eight traced positions."""

    name: str
    format: str
    shape: tuple[int, ...]
    index: Callable[[jax.Array], Any]
    dtype: str = "float16"


CASES = [
    Case("8 rows", "FRACTAL_NZ", (30522, 384), lambda i: i),
    Case("8 ragged rows", "FRACTAL_NZ", (8000, 1001), lambda i: i),
    Case("8 elements", "FRACTAL_NZ", (2048, 2048), lambda i: (i, i)),
    Case("An 8x100 box", "FRACTAL_NZ", (2048, 2048), lambda i: np.s_[99:107, 50:150]),
    Case("4 rows by jax.ds", "FRACTAL_NZ", (2048, 2048), lambda i: jax.ds(i[0], 4)),
    Case("8 slots", "FRACTAL_NZ", (64, 128, 512), lambda i: (i, i)),
    *(
        Case("8 slots", "FRACTAL_NZ", (32, 128, 4, 128), lambda i: (i, i), each)
        for each in ("float16", "int8")
    ),
    Case("8 slots", "FRACTAL_NZ", (32, 128, 4, 128), lambda i: (i, i), "bfloat16"),
    Case("8 slots of a layer", "FRACTAL_NZ", (2, 16, 128, 4, 128), lambda i: (1, i, i)),
    Case("8 pixels", "NC1HWC0", (32, 60, 48, 48), lambda i: np.s_[i, :, i, i]),
    Case("8 voxels", "NDC1HWC0", (16, 60, 16, 16, 16), lambda i: np.s_[i, :, i, i, i]),
    Case("8 filters", "FRACTAL_Z", (2048, 256, 3, 3), lambda i: i),
    Case("8 filters", "FRACTAL_Z_3D", (2048, 64, 3, 3, 3), lambda i: i),
]
# Each gives the tensor to keep, and what was read.
WORK: dict[str, Callable[[Any, Any], tuple[Any, Any]]] = {
    "Read": lambda t, index: (t, jnp.asarray(t[index])),
    "Set": lambda t, index: (t.at[index].set(2), None),
    "Add": lambda t, index: (t.at[index].add(1), None),
}


def seconds(work: Callable[[Any, Any], Any], case: Case, held: dict[str, Any]) -> dict[str, float]:
    """The time of one call on each of the `held`, which are donated and replaced."""
    program = jax.jit(lambda t, i: work(t, case.index(i)), donate_argnums=0)
    indices = jnp.asarray(INDICES)
    calls = 4 if case.dtype == "bfloat16" else CALLS  # older versions of XLA copy a plain array of those

    def run(side: str) -> None:
        for _ in range(calls):
            held[side], _ = jax.block_until_ready(program(held[side], indices))

    times = medians({side: lambda side=side: run(side) for side in held}, 5)
    return {side: time / calls for side, time in times.items()}


def rows() -> Iterator[list[str]]:
    for case in CASES:
        first, *rest = case.shape
        held = {
            "tiled": npu.zeros(case.shape, case.dtype, format=case.format),
            "larger": npu.zeros((10 * first, *rest), case.dtype, format=case.format),
            "plain": jnp.zeros(case.shape, case.dtype),
        }
        times = [seconds(work, case, held) for work in WORK.values()]
        growth = sum(each["larger"] for each in times) / sum(each["tiled"] for each in times)
        yield [
            f"{case.name} of {case.dtype} {list(case.shape)} in {case.format}",
            ", ".join(f"{each['tiled'] * 1e6:.0f}" for each in times),
            *(against(each["tiled"] / each["plain"], 4, at_most=True) for each in times),
            against(growth, 1.5, at_most=True),  # the same time, within this machine's noise
        ]


if __name__ == "__main__":
    print_machine("jax")
    over_plain = [f"{name}, over a plain array" for name in WORK]
    print_table(["Part", "Microseconds", *over_plain, "At ten times the size"], rows())
