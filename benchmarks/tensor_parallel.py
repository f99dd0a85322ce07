"""SmolLM2 decoding on three devices, with tiled and with plain weights and cache. It downloads 270 MB."""

import collections
import re
from collections.abc import Callable

import jax
import numpy as np
from harness import medians, print_machine, print_table
from jax.sharding import Mesh
from tokenizers import Tokenizer

import jaxnpu as npu
from examples import smollm2, smollm2_parallel
from examples.smollm2 import Config, Weights

STEPS = 8
COLLECTIVE = r" (all-\w+(?:-all)?|collective-\w+|reduce-scatter)(?:-start)?\("


def decoding_step(
    mesh: Mesh, config: Config, weights: Weights, prompts: list[list[int]], *, is_tiled: bool
) -> tuple[Callable[[], None], str]:
    """One step for each sequence's last token, and the collectives in its compiled program."""
    longest = max(map(len, prompts)) + STEPS
    cache, pages = smollm2.new_cache(config, np.float32, len(prompts), longest, tiled=is_tiled)
    cache = smollm2_parallel.put(cache, smollm2_parallel.CACHE_SPEC, mesh)
    batch = smollm2.as_batch(prompts, [1] * len(prompts), pages)
    step = smollm2_parallel.forward.lower(mesh, config, weights, cache, batch, batch.ends - 1).compile()

    def run() -> None:
        nonlocal cache
        _, cache = jax.block_until_ready(step(weights, cache, batch, batch.ends - 1))

    counts = collections.Counter(re.findall(COLLECTIVE, step.as_text()))
    return run, ", ".join(f"{count} {kind}" for kind, count in counts.items())


def main() -> None:
    jax.config.update("jax_num_cpu_devices", smollm2_parallel.DEVICES)
    print_machine("jax")
    mesh = smollm2_parallel.make_mesh(smollm2_parallel.DEVICES)
    folder = smollm2.download()
    config = smollm2.read_config(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompts = [smollm2.as_prompt(question, tokenizer.encode) for question in smollm2.QUESTIONS]
    whole = smollm2.read_weights(folder, config, quantised=False)
    expected = np.array(smollm2.generate(config, whole, prompts, STEPS))

    tiled = smollm2_parallel.split_weights(config, whole, mesh)
    plain = smollm2_parallel.put(npu.tree.to_arrays(tiled), smollm2_parallel.WEIGHT_SPECS, mesh)
    sides = {"FRACTAL_NZ": tiled, "Plain": plain}
    agreeing = {}
    runs = {}
    collectives = {}
    for name, weights in sides.items():
        is_tiled = weights is tiled
        tokens = smollm2_parallel.generate(mesh, config, weights, prompts, STEPS, tiled_cache=is_tiled)
        agreeing[name] = f"{np.count_nonzero(tokens == expected)} of {expected.size}"
        runs[name], collectives[name] = decoding_step(mesh, config, weights, prompts, is_tiled=is_tiled)

    times = medians(runs)
    print_table(
        ["On 3 devices", "Tokens as on one", "Collectives (a layer's)", "ms a step", "Over plain"],
        (
            [name, agreeing[name], collectives[name], f"{time * 1e3:.0f}", f"{time / times['Plain']:.2f}"]
            for name, time in times.items()
        ),
    )


if __name__ == "__main__":
    main()
