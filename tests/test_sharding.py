"""On four host devices, and as two processes."""

import re
import socket
import subprocess
import sys

import chex
import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxnpu as npu
from tests.support import ROOT, assert_same_bits, collectives, labels, nz_by_formula

KEY = jax.random.key(0)


@pytest.fixture(params=[AxisType.Auto, AxisType.Explicit], ids=["automatic", "explicit"])
def mesh(request):
    return jax.make_mesh((2, 2), ("a", "b"), (request.param,) * 2, devices=jax.devices("cpu"))


def communication(function, *arguments):
    return set(collectives(jax.jit(function).lower(*arguments).compile()))


@pytest.mark.parametrize(
    ("shape", "format", "spec"),
    [
        ((64, 64), "NZ", P("a")),
        ((32, 32), "NZ", P("a", "b")),
        ((64, 128), "NZ", P(None, ("a", "b"))),
        ((2, 1030, 1030), "NZ", P("a")),
        ((2, 32, 3, 3), "5HD", P("a", "b")),
        ((32, 32, 3, 3), "FRACTAL_Z", P("a", "b")),
    ],
)
def test_an_aligned_cast_needs_no_communication(mesh, shape, format, spec):
    x = labels(shape)
    t = npu.tensor(jax.device_put(x, NamedSharding(mesh, spec)))
    tiled = npu.format_cast(t, format)
    assert_same_bits(tiled.data, npu.to_physical(x, format))
    assert tiled.data.addressable_shards[0].data.size < tiled.data.size
    assert not communication(lambda t: npu.format_cast(t, format), t)
    assert not communication(lambda t: npu.format_cast(t, "ND"), tiled)
    assert_same_bits(tiled.T.to_array(), x.T)


def test_the_check_sees_communication():
    mesh = jax.make_mesh((4,), ("a",), (AxisType.Auto,), devices=jax.devices("cpu"))
    assert communication(
        lambda x: npu.tensor(x, "NZ"), jax.device_put(labels((40, 16)), NamedSharding(mesh, P("a")))
    )


def test_random_tensors_are_drawn_shard_by_shard(mesh):
    gen, shape = npu.random.Philox(1, device=npu.random.Gpu(1, 256)), (64, 96)
    for draw in (
        lambda key, **o: npu.random.normal(key, shape, format="NZ", **o),
        lambda key, **o: npu.random.randint(key, shape, 0, 9, format="NZ", **o),
        lambda key, **o: gen.uniform(shape, minval=-1, format="NZ", **o)[0],
    ):
        whole = np.asarray(draw(KEY))
        sharded = draw(KEY, out_sharding=NamedSharding(mesh, P("a", "b")))
        assert_same_bits(sharded.data, nz_by_formula(whole, 16))
        assert sharded.data.addressable_shards[0].data.size == whole.size // 4
        with jax.set_mesh(mesh):
            compiled = (
                jax.jit(lambda key, draw=draw: draw(key, out_sharding=P("a", "b"))).lower(KEY).compile()
            )
            assert_same_bits(compiled(KEY), whole)
        assert not re.search(r"\[64,96\]|all-gather|all-to-all", compiled.as_text())


PARAMS = npu.rnn.init_lstm(KEY, 3, 4, bidirectional=True)
X, LENGTHS = (
    np.random.default_rng(0).standard_normal((5, 8, 3), np.float32),
    np.int32([5, 1, 2, 2, 1, 4, 3, 1]),
)


def packed_loss(params, x, lengths, capacity=None):
    y, (h, _) = npu.rnn.lstm(params, npu.rnn.pack_padded_sequence(x, lengths, capacity=capacity))
    return (y.data**2).sum() + h.sum()


@pytest.mark.slow
def test_the_lstm_trains_data_parallel(mesh):
    def dense_loss(params, x):
        return (npu.rnn.lstm(params, x)[0] ** 2).sum()

    @jax.shard_map(mesh=mesh, in_specs=(P(), P(None, "a"), P("a")), out_specs=P())
    def each_packs_its_own(params, x, lengths):
        return jax.lax.psum(packed_loss(params, x, lengths, capacity=10), "a")

    x, lengths = jax.device_put(
        (X, LENGTHS), (NamedSharding(mesh, P(None, "a")), NamedSharding(mesh, P("a")))
    )
    with jax.set_mesh(mesh):
        dense = jax.jit(jax.grad(dense_loss))(PARAMS, x)
        packed = jax.jit(jax.grad(each_packs_its_own))(PARAMS, x, lengths)
        packed_together = jax.jit(jax.grad(packed_loss))(PARAMS, x, lengths)
        assert communication(jax.grad(each_packs_its_own), PARAMS, x, lengths) == {"all-reduce"}
        assert communication(jax.grad(dense_loss), PARAMS, x) == {"all-reduce"}
    chex.assert_trees_all_close(dense, jax.grad(dense_loss)(PARAMS, X), atol=1e-5)
    chex.assert_trees_all_close(packed, packed_together, jax.grad(packed_loss)(PARAMS, X, LENGTHS), atol=1e-5)


@pytest.mark.slow
def test_two_processes():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    command = [sys.executable, "-m", "tests.distributed_worker", address]
    workers = [
        subprocess.Popen([*command, rank], cwd=ROOT, stdout=subprocess.PIPE, text=True) for rank in "01"
    ]
    try:
        outputs = [worker.communicate(timeout=240)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert all(f"process {rank} of 2 agrees" in output for rank, output in enumerate(outputs))


def test_float4_values_keep_shards_of_an_odd_width(mesh):
    x = np.random.default_rng(0).standard_normal((64, 6)).astype(np.float16)
    sharding = NamedSharding(mesh, P(None, "a"))

    def quantized(x):
        return npu.quant.quantize_mx(x, "float4_e2m1fn", axis=0)[0]

    values = jax.jit(quantized)(jax.device_put(x, sharding))
    assert values.sharding.is_equivalent_to(sharding, 2)
    assert_same_bits(values, quantized(x))
