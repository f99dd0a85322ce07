"""Small gathers and writes on large FRACTAL_NZ tensors, beside plain arrays, under jit with donation."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from harness import against, medians, print_machine, print_table

import jaxnpu as npu

CALLS = 20  # in each round, since one is too short to time
# The shape, the indices, and a function of both that gives the tensor to keep and what was read.
WORK: dict[str, tuple[tuple[int, ...], int, Callable[[Any, Any], tuple[Any, Any]]]] = {
    "Read 72 rows of 30522x384": ((30522, 384), 72, lambda t, rows: (t, jnp.asarray(t[rows]))),
    "Write 8 slots of a 64 MiB cache": ((256, 128, 1024), 8, lambda t, slots: (write_slots(t, slots), None)),
    "Write an 8x100 box of 4096x4096": ((4096, 4096), 0, lambda t, _: (t.at[99:107, 50:150].set(2), None)),
}


def write_slots(cache: Any, slots: jax.Array) -> Any:
    rows = cache.reshape(-1, cache.shape[-1]).at[slots].set(2, mode="drop", wrap_negative_indices=False)
    return rows.reshape(cache.shape)


def rows() -> Iterator[list[str]]:
    for name, (shape, count, work) in WORK.items():
        for dtype, times_larger in (("float16", 1), ("bfloat16", 1), ("float16", 10)):
            plain = jnp.ones((shape[0] * times_larger, *shape[1:]), dtype)
            held = {"tiled": npu.tensor(plain, "NZ"), "plain": plain}
            indices = jnp.asarray(np.random.default_rng(0).integers(0, 30000, count))
            program = jax.jit(work, donate_argnums=0)

            def run(side: str, held: Any = held, program: Any = program, indices: Any = indices) -> None:
                for _ in range(CALLS):
                    held[side], _ = jax.block_until_ready(program(held[side], indices))

            scratch = program.lower(held["tiled"], indices).compile().memory_analysis().temp_size_in_bytes
            times = medians({side: lambda side=side: run(side) for side in held}, 5)
            yield [
                f"{name}, {dtype}" + ", ten times the size" * (times_larger > 1),
                f"{times['tiled'] / CALLS * 1e3:.2f}",
                against(times["tiled"] / times["plain"], 4, at_most=True),
                f"{scratch / held['tiled'].nbytes:.1%}",
            ]


if __name__ == "__main__":
    print_machine("jax")
    print_table(["Work", "ms", "Time over a plain array's (at most)", "Scratch, of the tensor"], rows())
