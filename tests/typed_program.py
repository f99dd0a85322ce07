"""A user's program, which test_types.py gives to a type checker. It is never run."""

from typing import assert_type

import jax
import numpy as np

import jaxnpu as npu
from jaxnpu import NpuTensor
from jaxnpu.random import Philox, SliceState
from jaxnpu.rnn import PackedSequence
from jaxnpu.typing import FormatLike, Params


def tensors(t: NpuTensor, format: FormatLike) -> None:
    for result in (t + t, 2 * t, -t, t @ t, t > 0, t[0], t.T, t.reshape(-1), t.at[0].set(1)):
        assert_type(result, NpuTensor)
    assert_type(npu.format_cast(t, format), NpuTensor)
    assert_type(t.format, npu.Format)
    assert_type(npu.load("x.npy"), NpuTensor | dict[str, NpuTensor])
    assert_type(npu.compare(t, t, "exact"), npu.Report)


def conversions(host: np.ndarray, device: jax.Array) -> None:
    assert_type(npu.to_physical(host, "NZ"), np.ndarray)
    assert_type(npu.to_physical(device, "NZ"), jax.Array)
    assert_type(npu.to_logical(device, "NZ", (2, 3)), jax.Array)
    assert_type(npu.pack_int4(host), np.ndarray)


def layers(params: Params, x: jax.Array, packed: PackedSequence) -> None:
    assert_type(npu.rnn.lstm(params, x), tuple[jax.Array, tuple[jax.Array, jax.Array]])
    assert_type(npu.rnn.lstm(params, packed)[0], PackedSequence)
    assert_type(npu.rnn.gru(params, x), tuple[jax.Array, jax.Array])


def draws(generator: Philox) -> None:
    assert_type(npu.random.slice_plan((4,), "float32")[0], SliceState)
    assert_type(generator.uniform((4,)), tuple[NpuTensor, Philox])


def mistakes(t: NpuTensor) -> None:
    """The checker must report each line, or else it reports the comment as needless."""
    npu.compare(t, t, "close")  # type: ignore[arg-type]
    npu.clone(t, memory_format="channels_last")  # type: ignore[arg-type]
    npu.fromat_cast(t, "NZ")  # type: ignore[attr-defined]
