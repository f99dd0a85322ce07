"""Runs the model of smollm2.py tensor-parallel, as a server on three Ascend cards would.

    pip install ".[examples]"
    python -m examples.smollm2_parallel ["A question" ...]

Each device has a third of the heads with their cache, and a third of each MLP, in FRACTAL_NZ. A layer's
first and third weights are split by their outputs, and its second and fourth by their inputs. So the devices
exchange only two sums in each layer. Each keeps the whole embedding.
"""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from tokenizers import Tokenizer

import jaxnpu as npu
from examples import smollm2
from examples.smollm2 import Batch, Cache, Config, Layer, Linear, Weights

DEVICES = 3  # the model has 9 heads, and 3 for keys
AXIS = "cards"

# The first axis of each weight, and of each scale, counts the layers.
BY_OUTPUTS = Linear(weight=P(None, None, AXIS), scale=P(None, AXIS))
BY_INPUTS = Linear(weight=P(None, AXIS, None), scale=P())
LAYER_SPECS = Layer(
    attention_norm=P(), qkv=BY_OUTPUTS, out=BY_INPUTS, mlp_norm=P(), gate_and_up=BY_OUTPUTS, down=BY_INPUTS
)
WEIGHT_SPECS = Weights(embedding=P(), layers=LAYER_SPECS, final_norm=P())
CACHE_SPEC = P(None, None, AXIS)  # by heads, whether it is tiled or plain


def make_mesh(devices: int) -> Mesh:
    return jax.make_mesh((devices,), (AXIS,), (AxisType.Auto,), devices=jax.devices("cpu")[:devices])


def put(tree: Any, specs: Any, mesh: Mesh) -> Any:
    return npu.device_put(tree, jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs))


def regrouped(linear: Linear, widths: Sequence[int], devices: int) -> Linear:
    """Reorders the outputs of joined weights, so that each device's slice has its share of each.

    For two devices, `q0 q1 k0 k1 v0 v1` becomes `q0 k0 v0 q1 k1 v1`.
    """
    parts = np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1])
    order = np.concatenate([part.reshape(devices, -1) for part in parts], axis=1).ravel()
    return npu.tree.like(npu.tree.map(lambda x: np.asarray(x)[..., order], linear), linear)


def split_weights(config: Config, weights: Weights, mesh: Mesh) -> Weights:
    if config.key_heads % mesh.size:
        raise ValueError(f"{config.key_heads} heads for keys cannot be split over {mesh.size} devices")
    layers = weights.layers
    qkv_widths = [heads * config.head_size for heads in (config.heads, config.key_heads, config.key_heads)]
    mlp_width = layers.down.weight.shape[1]
    layers = layers._replace(
        qkv=regrouped(layers.qkv, qkv_widths, mesh.size),
        gate_and_up=regrouped(layers.gate_and_up, [mlp_width, mlp_width], mesh.size),
    )
    return put(weights._replace(layers=layers), WEIGHT_SPECS, mesh)


@functools.partial(jax.jit, static_argnames=("mesh", "config"), donate_argnames="cache")
def forward(
    mesh: Mesh, config: Config, weights: Weights, cache: Cache, batch: Batch, wanted: np.ndarray
) -> tuple[jax.Array, Cache]:
    """Runs `smollm2.forward` on each device, as a model with fewer heads."""
    share = config._replace(
        heads=config.heads // mesh.size, key_heads=config.key_heads // mesh.size, mesh_axis=AXIS
    )
    on_all_devices = npu.shard_map(
        functools.partial(smollm2.forward, share),
        mesh=mesh,
        in_specs=(WEIGHT_SPECS, CACHE_SPEC, P(), P()),
        out_specs=(P(), CACHE_SPEC),
    )
    return on_all_devices(weights, cache, batch, wanted)


def generate(
    mesh: Mesh,
    config: Config,
    weights: Weights,
    prompts: list[list[int]],
    steps: int,
    *,
    tiled_cache: bool = True,
) -> list[list[int]]:
    """Does what `smollm2.generate` does, with the weights of `split_weights`."""

    def step(config: Config, weights: Weights, cache: Cache, *inputs: Any) -> tuple[jax.Array, Cache]:
        cache = put(cache, CACHE_SPEC, mesh)  # only the first step's is not there yet
        return forward(mesh, config, weights, cache, *inputs)

    return smollm2.generate(config, weights, prompts, steps, forward=step, tiled_cache=tiled_cache)


def main(questions: Sequence[str]) -> None:
    jax.config.update("jax_num_cpu_devices", DEVICES)
    mesh = make_mesh(DEVICES)
    folder = smollm2.download()
    config = smollm2.read_config(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    weights = split_weights(config, smollm2.read_weights(folder, config, quantised=False), mesh)

    prompts = [smollm2.as_prompt(question, tokenizer.encode) for question in questions]
    for question, answer in zip(questions, generate(mesh, config, weights, prompts, steps=40), strict=True):
        if config.end_token in answer:
            answer = answer[: answer.index(config.end_token)]
        print(f"{question}\n  {tokenizer.decode(answer)}")


if __name__ == "__main__":
    main(sys.argv[1:] or smollm2.QUESTIONS)
