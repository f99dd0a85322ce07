"""Runs SmolLM2-135M-Instruct on `npu.ops`, as a server on an Ascend card would.

    pip install ".[examples]"
    python examples/smollm2.py [--tiled-cache] ["A question" ...]

The weights lie in FRACTAL_NZ, and keys and values in a paged cache. Prompts of different lengths go through
the model as one run of tokens, with no padding. Each later step takes one token of each sequence, and all
those steps share one compiled program. At the end, the model is quantised to eight-bit weights and
activations (W8A8), and both forms are scored on a short text. It downloads 270 MB.
"""

import argparse
import functools
import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import jaxnpu as npu

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = (
    "What is the capital of France?",
    "Explain in one sentence why the sky is blue.",
    "Count to five.",
)
TEXT = (
    "A lighthouse is a tower with a bright lamp at the top. It stands on the coast, where it warns ships of "
    "rocks and shows them the way into a harbour. For hundreds of years, a keeper lived in each tower. He "
    "lit the lamp in the evening, cleaned the glass in the morning, and wrote down the weather every day. "
    "Today most lighthouses run by themselves, and ships find their position with the help of satellites."
)
PAGE = 16  # tokens in a page of the cache
# The card's causal modes take this mask, whatever the lengths are.
CAUSAL = np.triu(np.ones((2048, 2048), np.bool_), 1)


class Config(NamedTuple):
    layers: int
    heads: int
    key_heads: int
    head_size: int
    epsilon: float
    rope_theta: float
    end_token: int
    mesh_axis: str | None = None  # that the heads are split over, if these are one device's heads


class Linear(NamedTuple):
    """A weight [inputs, outputs] in FRACTAL_NZ. If it is int8, each output has a scale."""

    weight: npu.NpuTensor
    scale: jax.Array | None = None


class Layer(NamedTuple):
    attention_norm: jax.Array
    qkv: Linear
    out: Linear
    mlp_norm: jax.Array
    gate_and_up: Linear
    down: Linear


class Weights(NamedTuple):
    embedding: npu.NpuTensor  # [vocabulary, hidden], which also gives the logits
    layers: Layer  # each array has a first axis for the layers, to scan over
    final_norm: jax.Array


class Cache(NamedTuple):
    """The pages of one layer follow those of the one before.

    Each is an array [pages, PAGE, key heads, head size], or a tensor [pages, PAGE, key heads * head size] in
    FRACTAL_NZ, in which each page is a tiled matrix with a row for each token.
    """

    keys: jax.Array | npu.NpuTensor
    values: jax.Array | npu.NpuTensor


class Batch(NamedTuple):
    """T new tokens of B sequences, one sequence after another.

    Attributes:
      tokens, positions: [T].
      slots: [T], the row among a layer's pages that takes each token's key and value.
      ends: [B], where each sequence's tokens end among the T.
      lengths: [B], of each sequence so far, with its new tokens.
      pages: [B, pages of a sequence], those that each sequence owns in a layer.
    """

    tokens: np.ndarray
    positions: np.ndarray
    slots: np.ndarray
    ends: np.ndarray
    lengths: np.ndarray
    pages: np.ndarray


def download() -> Path:
    return Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))


def read_config(folder: Path) -> Config:
    fields = json.loads((folder / "config.json").read_text())
    return Config(
        layers=fields["num_hidden_layers"],
        heads=fields["num_attention_heads"],
        key_heads=fields["num_key_value_heads"],
        head_size=fields["hidden_size"] // fields["num_attention_heads"],
        epsilon=fields["rms_norm_eps"],
        rope_theta=fields["rope_theta"],
        end_token=fields["eos_token_id"],
    )


def read_weights(folder: Path, config: Config, *, quantised: bool) -> Weights:
    """The model in float32, or with int8 layers between bfloat16 activations."""
    checkpoint = npu.load(folder / "model.safetensors")
    dtype = jnp.bfloat16 if quantised else jnp.float32

    def stacked(*names: str) -> jax.Array:
        """These weights of every layer, joined along their outputs."""
        layers = [
            np.concatenate([checkpoint[f"model.layers.{layer}.{name}.weight"] for name in names])
            for layer in range(config.layers)
        ]
        return jnp.asarray(np.stack(layers), dtype)

    def linear(*names: str) -> Linear:
        weight = stacked(*names)  # PyTorch's [outputs, inputs], so a row's scale is an output's
        scale = None
        if quantised:
            weight, scale = npu.ops.dynamic_quant(weight)
        return Linear(npu.tensor(weight.mT, "FRACTAL_NZ"), scale)

    layers = Layer(
        attention_norm=stacked("input_layernorm"),
        qkv=linear("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        out=linear("self_attn.o_proj"),
        mlp_norm=stacked("post_attention_layernorm"),
        gate_and_up=linear("mlp.gate_proj", "mlp.up_proj"),
        down=linear("mlp.down_proj"),
    )
    embedding = npu.tensor(checkpoint["model.embed_tokens.weight"], "FRACTAL_NZ", dtype=dtype)
    return Weights(embedding, layers, jnp.asarray(checkpoint["model.norm.weight"], dtype))


def project(x: jax.Array, linear: Linear) -> jax.Array:
    if linear.scale is None:
        return npu.ops.matmul(x, linear.weight)
    codes, scale_of_token = npu.ops.dynamic_quant(x)
    return npu.ops.quant_matmul(
        codes, linear.weight, linear.scale, pertoken_scale=scale_of_token, output_dtype=x.dtype
    )


def sum_over_devices(config: Config, x: jax.Array) -> jax.Array:
    """Completes a product of which each device has a part of the inputs."""
    if config.mesh_axis is None:
        return x
    return jax.lax.psum(x, config.mesh_axis)


def rotary_tables(config: Config, positions: jax.Array, dtype: Any) -> tuple[jax.Array, jax.Array]:
    """The cosine and the sine, [T, 1, head size], with each angle in both halves."""
    frequencies = config.rope_theta ** -(np.arange(0, config.head_size, 2, np.float32) / config.head_size)
    angles = positions[:, None, None] * np.tile(frequencies, 2)[None, None]
    return jnp.cos(angles).astype(dtype), jnp.sin(angles).astype(dtype)


def with_tokens(cache: Cache, key: jax.Array, value: jax.Array, slots: np.ndarray) -> Cache:
    if not isinstance(cache.keys, npu.NpuTensor):
        return Cache(*npu.ops.scatter_pa_kv_cache(key, value, *cache, slots, cache_mode="Norm"))
    pages, rows = divmod(slots, PAGE)
    keys = cache.keys.at[pages, rows].set(key.reshape(len(slots), -1))
    values = cache.values.at[pages, rows].set(value.reshape(len(slots), -1))
    return Cache(keys, values)


def attend(config: Config, qkv: jax.Array, cache: Cache, batch: Batch) -> tuple[jax.Array, Cache]:
    """Writes the new keys and values, and lets each query see its sequence so far."""
    heads = qkv.reshape(len(qkv), -1, config.head_size)
    query, key, value = jnp.split(heads, [config.heads, config.heads + config.key_heads], axis=1)
    cos, sin = rotary_tables(config, jnp.asarray(batch.positions), qkv.dtype)
    query, key = npu.ops.apply_rotary_pos_emb(query, key, cos, sin, layout="TND")
    cache = with_tokens(cache, key, value, batch.slots)
    attended, _ = npu.ops.fused_infer_attention_score(
        query,
        cache.keys.reshape(len(cache.keys), PAGE, -1),
        cache.values.reshape(len(cache.values), PAGE, -1),
        atten_mask=CAUSAL,
        sparse_mode=3,  # causal, with the last query at the last key
        input_layout="TND",
        actual_seq_lengths=batch.ends,
        actual_seq_lengths_kv=batch.lengths,
        block_table=batch.pages,
        block_size=PAGE,
        num_heads=config.heads,
        num_key_value_heads=config.key_heads,
        scale=config.head_size**-0.5,
    )
    return attended.reshape(len(qkv), -1), cache


@functools.partial(jax.jit, static_argnames="config", donate_argnames="cache")
def forward(
    config: Config, weights: Weights, cache: Cache, batch: Batch, wanted: np.ndarray
) -> tuple[jax.Array, Cache]:
    """The logits that follow the `wanted` ones of the batch's tokens, and the cache with all of them."""
    pages_in_layer = len(cache.keys) // config.layers

    def run_layer(carry: tuple[Any, ...], layer_and_number: tuple[Layer, jax.Array]) -> tuple[Any, None]:
        x, residual, cache = carry
        layer, number = layer_and_number
        first_page = number * pages_in_layer
        own = batch._replace(slots=batch.slots + first_page * PAGE, pages=batch.pages + first_page)

        x, _, residual = npu.ops.add_rms_norm(x, residual, layer.attention_norm, config.epsilon)
        x, cache = attend(config, project(x, layer.qkv), cache, own)
        x = sum_over_devices(config, project(x, layer.out))
        x, _, residual = npu.ops.add_rms_norm(x, residual, layer.mlp_norm, config.epsilon)
        x = npu.ops.swiglu(project(x, layer.gate_and_up))
        x = sum_over_devices(config, project(x, layer.down))
        return (x, residual, cache), None

    x = jnp.asarray(weights.embedding[batch.tokens])
    start = (x, jnp.zeros_like(x), cache)
    (x, residual, cache), _ = jax.lax.scan(run_layer, start, (weights.layers, jnp.arange(config.layers)))
    x, _, _ = npu.ops.add_rms_norm(x[wanted], residual[wanted], weights.final_norm, config.epsilon)
    return npu.ops.matmul(x, weights.embedding.T).astype(np.float32), cache


def new_cache(
    config: Config, dtype: Any, sequences: int, longest: int, *, tiled: bool = False
) -> tuple[Cache, np.ndarray]:
    """An empty cache, and the pages of each sequence. They are dealt in turn, so they are scattered."""
    pages = np.arange(math.ceil(longest / PAGE) * sequences, dtype=np.int32).reshape(-1, sequences).T
    count = config.layers * pages.size
    if tiled:
        shape = (count, PAGE, config.key_heads * config.head_size)
        return Cache(*(npu.zeros(shape, dtype, format="FRACTAL_NZ") for _ in Cache._fields)), pages
    shape = (count, PAGE, config.key_heads, config.head_size)
    return Cache(jnp.zeros(shape, dtype), jnp.zeros(shape, dtype)), pages


def as_batch(sequences: Sequence[Sequence[int]], new_counts: Sequence[int], pages: np.ndarray) -> Batch:
    """The batch of the last `new_counts` tokens of each sequence."""
    places = [
        (owner, position)
        for owner, (sequence, count) in enumerate(zip(sequences, new_counts, strict=True))
        for position in range(len(sequence) - count, len(sequence))
    ]
    owners, positions = np.array(places, np.int32).T
    return Batch(
        tokens=np.array([sequences[owner][position] for owner, position in places], np.int32),
        positions=positions,
        slots=pages[owners, positions // PAGE] * PAGE + positions % PAGE,
        ends=np.cumsum(new_counts, dtype=np.int32),
        lengths=np.array([len(sequence) for sequence in sequences], np.int32),
        pages=pages,
    )


def generate(
    config: Config,
    weights: Weights,
    prompts: list[list[int]],
    steps: int,
    forward: Callable[..., tuple[jax.Array, Cache]] = forward,
    *,
    tiled_cache: bool = False,
) -> list[list[int]]:
    """The most likely token, `steps` times over, after each prompt."""
    sequences = [list(prompt) for prompt in prompts]
    new_counts = [len(prompt) for prompt in prompts]
    longest = max(new_counts) + steps
    cache, pages = new_cache(config, weights.final_norm.dtype, len(prompts), longest, tiled=tiled_cache)
    for _ in range(steps):
        batch = as_batch(sequences, new_counts, pages)
        logits, cache = forward(config, weights, cache, batch, batch.ends - 1)
        for sequence, token in zip(sequences, np.argmax(np.asarray(logits), axis=-1).tolist(), strict=True):
            sequence.append(token)
        new_counts = [1] * len(sequences)
    return [sequence[-steps:] for sequence in sequences]


def perplexity(config: Config, weights: Weights, tokens: list[int]) -> float:
    cache, pages = new_cache(config, weights.final_norm.dtype, 1, len(tokens))
    batch = as_batch([tokens], [len(tokens)], pages)
    logits, _ = forward(config, weights, cache, batch, batch.positions[:-1])
    log_chances = np.asarray(jax.nn.log_softmax(logits))[batch.positions[:-1], batch.tokens[1:]]
    return math.exp(-log_chances.mean())


def as_prompt(question: str, encode: Callable[[str], Any]) -> list[int]:
    """A question as the tokens of a chat, in which it is the model's turn."""
    return encode(f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n").ids


def main(questions: Sequence[str], *, tiled_cache: bool = False) -> None:
    folder = download()
    config = read_config(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    weights = read_weights(folder, config, quantised=False)

    prompts = [as_prompt(question, tokenizer.encode) for question in questions]
    answers = generate(config, weights, prompts, steps=40, tiled_cache=tiled_cache)
    for question, answer in zip(questions, answers, strict=True):
        if config.end_token in answer:
            answer = answer[: answer.index(config.end_token)]
        print(f"{question}\n  {tokenizer.decode(answer)}")

    tokens = tokenizer.encode(TEXT).ids
    in_float32 = perplexity(config, weights, tokens)
    in_w8a8 = perplexity(config, read_weights(folder, config, quantised=True), tokens)
    print(f"Perplexity on {len(tokens)} tokens: {in_float32:.2f} in float32, and {in_w8a8:.2f} in W8A8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("questions", nargs="*", default=QUESTIONS)
    parser.add_argument("--tiled-cache", action="store_true", help="keep the cache in FRACTAL_NZ too")
    main(**vars(parser.parse_args()))
