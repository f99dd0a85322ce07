"""2^24 float32 values from each cipher, beside jax.random and PyTorch."""

import functools
from collections.abc import Callable, Iterator

import jax
import torch
from harness import against, medians, print_machine, print_table

import jaxnpu as npu

SHAPE = (2**24,)


def row(
    name: str,
    draw: jax.stages.Wrapped,
    state: object,
    peer: str,
    run_peer: Callable[[], object],
    target: float,
) -> list[str]:
    times = medians({"ours": lambda: jax.block_until_ready(draw(state)), "peer": run_peer})
    memory = draw.lower(state).compile().memory_analysis()
    peak = (memory.temp_size_in_bytes + memory.output_size_in_bytes) / (4 * SHAPE[0])
    speed = against(times["peer"] / times["ours"], target)
    return [name, f"{times['ours'] * 1e3:.0f}", peer, speed, against(peak, 1.1, at_most=True)]


def rows() -> Iterator[list[str]]:
    key, gen = jax.random.key(0), npu.random.Philox(0)
    for name in ("uniform", "normal"):
        ours = jax.jit(functools.partial(getattr(npu.random, name), shape=SHAPE))
        theirs = jax.jit(functools.partial(getattr(jax.random, name), shape=SHAPE))
        yield row(f"threefry {name}", ours, key, "jax.random", lambda f=theirs: f(key).block_until_ready(), 3)
    for name, peer, target in (("uniform", torch.rand, 1.5), ("normal", torch.randn, 1.0)):
        ours = jax.jit(functools.partial(getattr(npu.random.Philox, name), shape=SHAPE))
        yield row(
            f"Philox {name}", ours, gen, f"torch.{peer.__name__}", functools.partial(peer, SHAPE), target
        )
    square = jax.jit(lambda gen: gen.uniform((4096, 4096)))
    on_910b = npu.random.Philox(0, device="910B")
    yield row("910B uniform", square, on_910b, "the 950's", lambda: jax.block_until_ready(square(gen)), 1)


def eager_rows() -> Iterator[list[str]]:
    gen = npu.random.Philox(0)
    for name, peer in (("uniform", torch.rand), ("normal", torch.randn)):
        draw = functools.partial(getattr(npu.random.Philox, name), shape=SHAPE)
        work = {"eager": draw, "jit": jax.jit(draw)}
        times = medians(
            {key: lambda f=f: jax.block_until_ready(f(gen)) for key, f in work.items()}
            | {"torch": functools.partial(peer, SHAPE)}
        )
        yield [f"Philox {name}", *(f"{times[key] / times['eager']:.2f}" for key in ("torch", "jit"))]


if __name__ == "__main__":
    print_machine("jax", "torch")
    print_table(["Draw", "ms", "Peer", "Speed-up (target)", "Peak memory / output (target)"], rows())
    print_table(["Eager draw", "Over torch", "Over the same under `jit`"], eager_rows())
