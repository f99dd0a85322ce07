"""The demo: a character model trained in one jitted pipeline, and five behaviours of the NPU."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.core.copies import resize
from jaxnpu._src.core.factories import empty_like, tensor, zeros
from jaxnpu._src.core.joins import stack
from jaxnpu._src.core.select import masked_select
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.random.plan import slice_plan
from jaxnpu._src.random.threefry import distributions as threefry
from jaxnpu._src.rnn.layers import lstm, lstm_kernel
from jaxnpu._src.rnn.sequences import pack_sequence
from jaxnpu._src.rnn.weights import LSTM_GATES, init_lstm

_LINES = (
    "a tile holds sixteen rows",
    "padding is zero",
    "strides address the base, never the tiles",
    "one seed, one stream",
    "short lines share a lane",
)
_HIDDEN = 48
_STEPS = 200
_LEARNING_RATE = 2.0
_LOSSES_SHOWN = 5  # and then the last
_DRAWN_SHAPE = (6, 7)

_Weights = dict[str, NpuTensor]


class _Behaviours(NamedTuple):
    """The results that the five behaviours show."""

    y_sizes_on_host: jax.Array  # of the LSTM operator, with its batch sizes on the host
    y_sizes_on_npu: jax.Array
    compact: jax.Array  # the data of the same lengths in the compact layout
    blocks: list[NpuTensor]  # of one random draw, each drawn alone
    resized: NpuTensor
    selected: NpuTensor
    like_preserved: NpuTensor  # `empty_like` of a transposed matrix, in each memory format
    like_contiguous: NpuTensor
    stacked: NpuTensor


def demo_lines() -> Iterator[str]:
    """Runs everything as one compiled program, and yields the text to print."""
    key = jax.random.key(0)
    (weights, losses), behaviours = jax.jit(lambda key: (_train(key), _behaviours(key)))(key)
    yield from _training_lines(weights, losses)
    yield ""
    yield from _behaviour_lines(behaviours, key)
    yield ""
    yield "This is a model of torch_npu and CANN. The 910B's float32 uniform and normal draws match printed"
    yield "device output, for seed 0. Tiling matches the real compiler's bytes. No tiled bytes that a device"
    yield "wrote have been seen."


def _tiled_weights(key: jax.Array, letters: int) -> _Weights:
    """Draws an LSTM's weights, and a readout from its h to the letters, straight into FRACTAL_NZ."""
    shapes = {
        "weight_ih_l0": (LSTM_GATES * _HIDDEN, letters),
        "weight_hh_l0": (LSTM_GATES * _HIDDEN, _HIDDEN),
        "readout": (_HIDDEN, letters),
    }
    subkeys = jax.random.split(key, len(shapes))
    return {
        name: threefry.uniform(subkey, shape, minval=-0.3, maxval=0.3, format="NZ")
        for subkey, (name, shape) in zip(subkeys, shapes.items(), strict=True)
    }


def _train(key: jax.Array) -> tuple[_Weights, jax.Array]:
    """Teaches an LSTM each line's next letter, and returns its weights and the loss of each step."""
    alphabet = sorted(set("".join(_LINES)))
    codes = [np.array([alphabet.index(letter) for letter in line], np.int32) for line in _LINES]
    one_hot = np.eye(len(alphabet), dtype=np.float32)
    inputs = pack_sequence([one_hot[line[:-1]] for line in codes])
    targets = pack_sequence([line[1:] for line in codes]).data

    def loss(weights: _Weights) -> jax.Array:
        params = {name: value for name, value in weights.items() if name != "readout"}
        y, _ = lstm(params, inputs)
        scores = jax.nn.log_softmax(y.data @ weights["readout"].to_array())
        return -jnp.take_along_axis(scores, targets[:, None], axis=1).mean()

    def step(weights: _Weights, _: None) -> tuple[_Weights, jax.Array]:
        value, gradients = jax.value_and_grad(loss)(weights)  # the gradients are tiled as the weights are
        return jax.tree.map(lambda w, g: w - _LEARNING_RATE * g, weights, gradients), value

    return jax.lax.scan(step, _tiled_weights(key, len(alphabet)), length=_STEPS)


def _training_lines(weights: _Weights, losses: jax.Array) -> Iterator[str]:
    w = weights["weight_ih_l0"]
    yield f"A packed LSTM learns {len(_LINES)} lines of text, under jax.jit."
    yield f"Its input weights {w.shape} come from threefry, and lie in {w.format.name} as {w.storage_sizes}."
    for step in (*range(0, _STEPS, _STEPS // _LOSSES_SHOWN), _STEPS - 1):
        yield f"  step {step:3}  loss {losses[step]:.4f}"


def _behaviours(key: jax.Array) -> _Behaviours:
    params = init_lstm(key, 2, 16)
    lengths = (6, 5, 3)
    batch_sizes = [3, 3, 3, 2, 2, 1]  # of those lengths
    padded_rows = jnp.ones((len(batch_sizes) * len(lengths), 2))
    plan = slice_plan(_DRAWN_SHAPE, "float32", max_bytes=64)
    five_axes = zeros((1, 1, 1, 1, 1))
    values = tensor(jnp.arange(1, 26.0).reshape(1, 1, 1, 1, 5, 5))
    transposed = zeros((16, 32)).T
    matrix = jnp.arange(6.0).reshape(2, 3)
    return _Behaviours(
        y_sizes_on_host=lstm_kernel(params, padded_rows, batch_sizes)[0],
        y_sizes_on_npu=lstm_kernel(params, padded_rows, tensor(batch_sizes))[0],
        compact=pack_sequence([jnp.ones((length, 2)) for length in lengths]).data,
        blocks=[threefry.uniform(key, _DRAWN_SHAPE, plan=plan, window=block) for block in plan],
        resized=resize(five_axes, (25,)),
        selected=masked_select(values, [True, False, True, False, True], out=five_axes.view(-1)),
        like_preserved=empty_like(transposed, memory_format="preserve"),
        like_contiguous=empty_like(transposed, memory_format="contiguous"),
        stacked=stack([tensor(matrix, "NZ"), tensor(matrix.T).T], axis=-1),
    )


def _behaviour_lines(got: _Behaviours, key: jax.Array) -> Iterator[str]:
    on_host = got.y_sizes_on_host
    on_npu = got.y_sizes_on_npu
    compact = len(got.compact)
    yield f"1. Packed LSTM: lengths 6, 5, 3 have {len(on_host)} rows on the NPU and {compact} compact."
    yield f"   y is {on_host.shape} for batch_sizes on the host, {on_npu.shape} on the NPU."

    shape = (81989, 7, 76, 1, 1, 2, 1, 7)
    coalesced = slice_plan(shape, "float32", coalesce=True)[1].offset
    uncoalesced = slice_plan(shape, "float32", coalesce=False)[1].offset
    same = np.array_equal(np.concatenate(got.blocks), jax.random.uniform(key, _DRAWN_SHAPE).ravel())
    yield f"2. Slice plan: float32 {shape} splits at {coalesced:,} ({uncoalesced:,} without coalescing)."
    yield f"   {len(got.blocks)} threefry blocks drawn alone equal jax.random's whole: {same}."

    resized = got.resized
    selected = got.selected
    yield f"3. resize: five axes become {resized.shape}, in {resized.format.name} as {resized.storage_sizes}."
    yield f"   masked_select into it gives {selected.size} values in a storage of {selected.storage_sizes}."

    preserved = got.like_preserved.strides
    contiguous = got.like_contiguous.strides
    yield f"4. empty_like: a transposed (16, 32) gives strides {preserved}, or {contiguous} if contiguous."
    yield f"5. stack: a tiled and a transposed (2, 3) on axis -1 give {got.stacked.shape}."
