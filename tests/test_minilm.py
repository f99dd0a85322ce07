"""A public sentence encoder, written out in JAX, on tiled weights."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnpu as npu
from jaxnpu.testing import assert_tensors_close, assert_tensors_equal

NAME = "sentence-transformers/all-MiniLM-L6-v2"


def encode(w, ids):
    """The weights are used as they come, whether arrays or tensors."""

    def linear(x, name):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"][None]

    def norm(x, name):
        x = jax.nn.standardize(x, epsilon=1e-12, algorithm="stable")
        return x * w[f"{name}.LayerNorm.weight"][None] + w[f"{name}.LayerNorm.bias"][None]

    tables = [w[f"embeddings.{name}_embeddings.weight"] for name in ("word", "position", "token_type")]
    x = norm(jnp.asarray(tables[0][ids] + tables[1][: len(ids)] + tables[2][:1]), "embeddings")
    for at in (f"encoder.layer.{layer}" for layer in range(6)):
        heads = [
            linear(x, f"{at}.attention.self.{name}").reshape(-1, 12, 32) for name in ("query", "key", "value")
        ]
        attended = jax.nn.dot_product_attention(*heads).reshape(x.shape)
        x = norm(x + linear(attended, f"{at}.attention.output.dense"), f"{at}.attention.output")
        hidden = jax.nn.gelu(linear(x, f"{at}.intermediate.dense"), approximate=False)
        x = norm(x + linear(hidden, f"{at}.output.dense"), f"{at}.output")
    return x


@pytest.mark.real_data
def test_inference_a_step_of_adafactor_and_resuming(tmp_path):
    import torch
    from huggingface_hub import hf_hub_download
    from transformers import AutoModel

    loaded = npu.load(hf_hub_download(NAME, "model.safetensors"))
    del loaded["embeddings.position_ids"]
    tiled, plain = npu.tree.format_cast(loaded, "NZ"), npu.tree.to_arrays(loaded)
    ids = np.int32([101, 7592, 2088, 1010, 2023, 2003, 1037, 3231, 102])
    assert tiled["embeddings.word_embeddings.weight"].storage_sizes == (24, 1908, 16, 16)
    y = jax.jit(encode)(tiled, ids)
    assert_tensors_equal(y, jax.jit(encode)(plain, ids))
    assert_tensors_close(y, AutoModel.from_pretrained(NAME)(torch.tensor(ids[None]))[0][0], atol=1e-4)

    optimizer = npu.tree.logical(optax.adafactor(1e-3))

    @jax.jit
    def step(w, state):
        updates, state = optimizer.update(jax.grad(lambda w: encode(w, ids)[0, :9].sum())(w), state, w)
        return optax.apply_updates(w, updates), state

    trained, name = step(tiled, optimizer.init(tiled)), "encoder.layer.0.intermediate.dense.weight"
    assert trained[0][name].format == npu.Format.FRACTAL_NZ
    assert_tensors_close(trained[0][name], step(plain, optimizer.init(plain))[0][name], atol=1e-6)
    assert not np.array_equal(trained[0][name], plain[name])
    npu.save(tmp_path / "step.safetensors", trained)
    resumed = npu.load(tmp_path / "step.safetensors", like=jax.eval_shape(lambda: trained))
    assert_tensors_equal(step(*resumed), step(*trained), check_layout=True)
