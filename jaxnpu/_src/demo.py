"""The demo: a character model trained in one jitted pipeline, and five behaviours of the NPU."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.core.copies import resize
from jaxnpu._src.core.factories import empty_like, tensor, zeros
from jaxnpu._src.core.joins import stack
from jaxnpu._src.core.select import masked_select
from jaxnpu._src.random.plan import slice_plan
from jaxnpu._src.random.threefry import distributions as threefry
from jaxnpu._src.rnn.layers import lstm, lstm_kernel
from jaxnpu._src.rnn.sequences import pack_sequence
from jaxnpu._src.rnn.weights import init_lstm

_LINES = (
    "a tile holds sixteen rows",
    "padding is zero",
    "strides address the base, never the tiles",
    "one seed, one stream",
    "short lines share a lane",
)
_HIDDEN, _STEPS, _LEARNING_RATE = 48, 200, 2.0


def _train(key: jax.Array) -> tuple[dict[str, Any], jax.Array]:
    """Draws weights into FRACTAL_NZ, and teaches them each line's next character. Gradients are tiled too."""
    alphabet = sorted(set("".join(_LINES)))
    codes = [np.array([alphabet.index(letter) for letter in line], np.int32) for line in _LINES]
    inputs = pack_sequence([np.eye(len(alphabet), dtype=np.float32)[line[:-1]] for line in codes])
    targets = pack_sequence([line[1:] for line in codes]).data
    shapes = {"weight_ih_l0": (4 * _HIDDEN, len(alphabet)), "weight_hh_l0": (4 * _HIDDEN, _HIDDEN)}
    shapes["readout"] = (_HIDDEN, len(alphabet))
    weights = {
        name: threefry.uniform(subkey, shape, minval=-0.3, maxval=0.3, format="NZ")
        for subkey, (name, shape) in zip(jax.random.split(key, len(shapes)), shapes.items(), strict=True)
    }

    def loss(weights: dict[str, Any]) -> jax.Array:
        y, _ = lstm({name: value for name, value in weights.items() if name != "readout"}, inputs)
        scores = jax.nn.log_softmax(y.data @ weights["readout"].to_array())
        return -jnp.take_along_axis(scores, targets[:, None], axis=1).mean()

    def step(weights: dict[str, Any], _: None) -> tuple[dict[str, Any], jax.Array]:
        value, gradients = jax.value_and_grad(loss)(weights)
        return jax.tree.map(lambda w, g: w - _LEARNING_RATE * g, weights, gradients), value

    return jax.lax.scan(step, weights, length=_STEPS)


def _behaviours(key: jax.Array) -> dict[str, Any]:
    params, sizes = init_lstm(key, 2, 16), [3, 3, 3, 2, 2, 1]
    plan = slice_plan((6, 7), "float32", max_bytes=64)
    five, x = zeros((1,) * 5), tensor(jnp.arange(1, 26.0).reshape(1, 1, 1, 1, 5, 5))
    matrix = jnp.arange(6.0).reshape(2, 3)
    return {
        "lstm": [lstm_kernel(params, jnp.ones((18, 2)), s)[0] for s in (sizes, tensor(sizes))],
        "compact": pack_sequence([jnp.ones((length, 2)) for length in (6, 5, 3)]).data,
        "blocks": [threefry.uniform(key, (6, 7), plan=plan, window=block) for block in plan],
        "resized": resize(five, (25,)),
        "selected": masked_select(x, [True, False, True, False, True], out=five.view(-1)),
        "like": [empty_like(zeros((16, 32)).T, memory_format=name) for name in ("preserve", "contiguous")],
        "stacked": stack([tensor(matrix, "NZ"), tensor(matrix.T).T], axis=-1),
    }


def demo_lines() -> Iterator[str]:
    key = jax.random.key(0)
    (weights, losses), got = jax.jit(lambda key: (_train(key), _behaviours(key)))(key)
    w = weights["weight_ih_l0"]
    yield f"A packed LSTM learns {len(_LINES)} lines of text, under jax.jit."
    yield f"Its input weights {w.shape} come from threefry, and lie in {w.format.name} as {w.storage_sizes}."
    for step in (*range(0, _STEPS, _STEPS // 5), _STEPS - 1):
        yield f"  step {step:3}  loss {losses[step]:.4f}"

    shape = (81989, 7, 76, 1, 1, 2, 1, 7)
    fixed, unfixed = (slice_plan(shape, "float32", coalesce=c)[1].offset for c in (True, False))
    same = np.array_equal(np.concatenate(got["blocks"]), jax.random.uniform(key, (6, 7)).ravel())
    resized, selected = got["resized"], got["selected"]
    yield ""
    (on_host, on_npu), compact = got["lstm"], len(got["compact"])
    yield f"1. Packed LSTM: lengths 6, 5, 3 have {len(on_host)} rows on the NPU and {compact} compact."
    yield f"   y is {on_host.shape} for batch_sizes on the host, {on_npu.shape} on the NPU."
    yield f"2. Slice plan: float32 {shape} splits at {fixed:,} ({unfixed:,} without coalescing)."
    yield f"   {len(got['blocks'])} threefry blocks drawn alone equal jax.random's whole: {same}."
    yield f"3. resize: five axes become {resized.shape}, in {resized.format.name} as {resized.storage_sizes}."
    yield f"   masked_select into it gives {selected.size} values in a storage of {selected.storage_sizes}."
    yield "4. empty_like: a transposed (16, 32) gives strides {}, or {} if contiguous.".format(
        *(t.strides for t in got["like"])
    )
    yield f"5. stack: a tiled and a transposed (2, 3) on axis -1 give {got['stacked'].shape}."
    yield ""
    yield "This is a model of torch_npu and CANN. The 910B's float32 uniform and normal draws match printed"
    yield "device output, for seed 0. Tiling matches the real compiler's bytes. No tiled bytes that a device"
    yield "wrote have been seen."
