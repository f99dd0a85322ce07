"""One of two `jax.distributed` processes on the loopback interface. Arguments: address, rank."""

import sys

import chex
import jax
import numpy as np
from jax.sharding import PartitionSpec as P

import jaxnpu as npu
from examples.smollm2_parallel import make_mesh
from tests.tiny_model import check_parallel_step


def main(address, rank):
    jax.config.update("jax_platforms", "cpu")
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    key, lengths = jax.random.key(0), np.int32([32, 5, 9, 20] * 2)
    params = jax.tree.map(np.asarray, npu.rnn.init_lstm(key, 16, 4))
    whole = np.asarray(jax.random.normal(key, (8, 32, 16)))

    def loss(params, x, lengths):
        packed = npu.rnn.pack_padded_sequence(x, lengths, batch_first=True, capacity=17 * len(lengths))
        return npu.rnn.lstm(params, packed)[1][0].sum()

    expected = jax.tree.map(np.asarray, jax.grad(loss)(params, whole, lengths))
    with jax.set_mesh(jax.make_mesh((2,), ("data",))):
        x = npu.format_cast(npu.random.normal(np.uint32([0, 0]), whole.shape, out_sharding=P("data")), "NZ")
        (shard,) = x.data.addressable_shards
        np.testing.assert_array_equal(shard.data, npu.to_physical(whole, "NZ")[4 * rank : 4 * rank + 4])
        total = jax.shard_map(
            lambda *inputs: jax.lax.psum(loss(*inputs), "data"),
            in_specs=(P(), P("data"), P("data")),
            out_specs=P(),
        )
        gradient = jax.jit(jax.grad(total))(params, x, jax.device_put(lengths, P("data")))
    chex.assert_trees_all_close(jax.tree.map(np.asarray, gradient), expected, atol=1e-5)
    check_parallel_step(make_mesh(2))
    print(f"process {jax.process_index()} of {jax.process_count()} agrees")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
