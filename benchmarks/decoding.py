"""Few rows times tiled weights, and SmolLM2's decoding, beside plain arrays. It downloads 270 MB."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from harness import against, keep_freed_memory, medians, print_machine, print_table
from tokenizers import Tokenizer

import jaxnpu as npu
from examples import smollm2

CALLS = 10  # products in each round
SIZE = 2048
PRODUCTS = {"x @ w": npu.ops.matmul, "x @ w.T": lambda x, w: npu.ops.matmul(x, w.T)}


def repeated(program: Callable[..., jax.Array], *inputs: Any) -> Callable[[], None]:
    def run() -> None:
        for _ in range(CALLS):
            program(*inputs).block_until_ready()

    return run


def product_rows() -> Iterator[list[str]]:
    for dtype in ("float32", "bfloat16", "float16", "int8"):
        plain = jnp.ones((SIZE, SIZE), dtype)
        weights = {"tiled": npu.tensor(plain, "NZ"), "plain": plain}
        for name, product in PRODUCTS.items():
            program = jax.jit(product)
            cells = []
            for rows in (1, 8):
                x = jnp.ones((rows, SIZE), dtype)
                times = medians({side: repeated(program, x, w) for side, w in weights.items()}, 5)
                ratio = times["tiled"] / times["plain"]
                has_target = (dtype, name, rows) == ("float32", "x @ w", 1)
                cells.append(f"{times['tiled'] / CALLS * 1e3:.2f}")
                cells.append(against(ratio, 1.3, at_most=True) if has_target else f"{ratio:.2f}")
            yield [f"{name}, {dtype}", *cells]


def decoding_step(
    config: smollm2.Config, weights: smollm2.Weights, prompts: list[list[int]], *, tiled: bool
) -> Callable[[], None]:
    """One step for each sequence's last token, on a cache with room for 256."""
    cache, pages = smollm2.new_cache(config, weights.final_norm.dtype, len(prompts), 256, tiled=tiled)
    batch = smollm2.as_batch(prompts, [1] * len(prompts), pages)

    def run() -> None:
        nonlocal cache
        _, cache = jax.block_until_ready(smollm2.forward(config, weights, cache, batch, batch.ends - 1))

    return run


def decoding_rows() -> Iterator[list[str]]:
    folder = smollm2.download()
    config = smollm2.read_config(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompts = [smollm2.as_prompt(question, tokenizer.encode) for question in smollm2.QUESTIONS]
    for name, quantised in (("float32", False), ("W8A8", True)):
        tiled = smollm2.read_weights(folder, config, quantised=quantised)
        plain = npu.tree.to_arrays(tiled)
        for count in (1, len(prompts)):
            steps = {
                "tiled": decoding_step(config, tiled, prompts[:count], tiled=True),
                "plain": decoding_step(config, plain, prompts[:count], tiled=False),
            }
            times = medians(steps)
            ratio = against(times["tiled"] / times["plain"], 1.3, at_most=True)
            yield [name, str(count), f"{times['tiled'] * 1e3:.0f}", f"{times['plain'] * 1e3:.0f}", ratio]


if __name__ == "__main__":
    keep_freed_memory()
    print_machine("jax")
    print_table(
        [f"A tiled {SIZE}x{SIZE} weight", "1 row: ms", "Over plain", "8 rows: ms", "Over plain"],
        product_rows(),
    )
    print_table(
        ["SmolLM2", "Sequences", "Tiled weights and cache: ms", "Plain: ms", "Over plain (at most)"],
        decoding_rows(),
    )
