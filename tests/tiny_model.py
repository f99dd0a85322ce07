"""A model of SmolLM2's shape with a few random weights, and one step of it on one device and on several."""

import jax
import numpy as np

import jaxnpu as npu
from examples import smollm2, smollm2_parallel

HIDDEN = 40  # not whole tiles, and never split
VOCABULARY = 50
PROMPTS = [[3, 1, 4, 1, 5], [9, 2]]


def random_model(key_heads):
    config = smollm2.Config(2, 2 * key_heads, key_heads, 64, epsilon=1e-5, rope_theta=1e4, end_token=0)
    rng = np.random.default_rng(0)

    def tiled(*shape):
        values = rng.standard_normal(shape, np.float32) / np.float32(shape[-2] ** 0.5)
        return npu.from_physical(npu.to_physical(values, "NZ"), "NZ", shape)

    def linear(inputs, outputs):
        return smollm2.Linear(tiled(config.layers, inputs, outputs))

    width = config.heads * config.head_size
    norms = rng.uniform(0.5, 1.5, (config.layers, HIDDEN)).astype(np.float32)
    layers = smollm2.Layer(
        attention_norm=norms,
        qkv=linear(HIDDEN, 2 * width),
        out=linear(width, HIDDEN),
        mlp_norm=norms[::-1],
        gate_and_up=linear(HIDDEN, 2 * width),
        down=linear(width, HIDDEN),
    )
    return config, smollm2.Weights(tiled(VOCABULARY, HIDDEN), layers, norms[0])


def first_inputs(config):
    """An empty cache, the batch of the prompts, and the tokens whose logits are wanted."""
    cache, pages = smollm2.new_cache(config, np.float32, len(PROMPTS), 16, tiled=True)
    batch = smollm2.as_batch(PROMPTS, [len(prompt) for prompt in PROMPTS], pages)
    return cache, batch, batch.ends - 1


def check_parallel_step(mesh):
    """Compares the logits, and each local device's part of the cache. Gives the compiled step."""
    config, weights = random_model(key_heads=mesh.size)
    expected_logits, expected_cache = smollm2.forward(config, weights, *first_inputs(config))

    cache, *inputs = first_inputs(config)
    cache = smollm2_parallel.put(cache, smollm2_parallel.CACHE_SPEC, mesh)
    split = smollm2_parallel.split_weights(config, weights, mesh)
    step = smollm2_parallel.forward.lower(mesh, config, split, cache, *inputs).compile()
    logits, cache = step(split, cache, *inputs)

    np.testing.assert_allclose(logits, expected_logits, atol=1e-5)
    for storage, expected in zip(jax.tree.leaves(cache), jax.tree.leaves(expected_cache), strict=True):
        for shard in storage.addressable_shards:
            assert shard.data.size * mesh.size == expected.size
            np.testing.assert_allclose(shard.data, np.asarray(expected)[shard.index], atol=1e-5)
    return step
