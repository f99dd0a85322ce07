"""`npu.device_put` and `npu.shard_map`, beside JAX's own on the logical arrays."""

import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxnpu as npu
from tests.support import assert_same_bits, collectives, labels, nz_by_formula

BOTH = ("a", "b")


def make_mesh(*axis_types):
    return jax.make_mesh((2, 2), BOTH, axis_types, devices=jax.devices("cpu"))


AUTOMATIC = make_mesh(AxisType.Auto, AxisType.Auto)
EXPLICIT = make_mesh(AxisType.Explicit, AxisType.Explicit)
on_both_meshes = pytest.mark.parametrize("mesh", [AUTOMATIC, EXPLICIT], ids=["automatic", "explicit"])


def put(tree, specs, mesh):
    return npu.device_put(tree, jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs))


def tiled(shape, format="NZ", dtype=np.float32):
    """A tensor of labels. It is tiled on the host, which compiles nothing."""
    return npu.from_physical(npu.to_physical(labels(shape, dtype), format), format, shape)


def slices(shape, spec, mesh):
    """The index of each device's part, as JAX splits an array."""
    index_of = NamedSharding(mesh, spec).devices_indices_map(shape)
    return [index_of[device] for device in mesh.devices.flat]


def storages_inside(tree, specs, mesh):
    """What each device has of each tensor, stacked, and the tensors as they come out again."""

    def look(tree):
        return npu.tree.map(lambda t: t.data[None], tree), tree

    return jax.jit(npu.shard_map(look, mesh=mesh, in_specs=(specs,), out_specs=(P(BOTH), specs)))(tree)


# The shape, the format, the spec, and the type if it matters.
WHOLE = [
    ((64, 128), "FRACTAL_NZ", P("a", None)),
    ((64, 20), "FRACTAL_NZ", P(("b", "a"))),
    ((5, 64), "FRACTAL_NZ", P(None, "b"), np.int8),
    ((2, 3, 32, 32), "FRACTAL_NZ", P("b", None, "a")),
    ((5, 7), "FRACTAL_NZ", P()),
    ((2, 32, 3, 2), "NC1HWC0", P("a", "b")),
    ((32, 2), "NC1HWC0", P("a", "b")),
    ((1, 3, 2, 2, 1), "NDC1HWC0", P(None, None, "a", "b")),
    ((1, 2, 2, 3, 1), "NDHWC", P(None, "a", "b")),
    ((32, 32, 3, 3), "FRACTAL_Z", P("a", "b")),
    ((5, 32, 2, 3), "FRACTAL_Z", P(None, "b", "a")),
    ((32, 3, 2, 2, 2), "FRACTAL_Z_3D", P("a", None, "b")),
    ((2, 3, 4, 1), "NCHW", P("a", None, "b")),
]


@on_both_meshes
def test_a_shard_has_the_bytes_of_its_slice_cast_alone(mesh):
    specs = [spec for _, _, spec, *_ in WHOLE]
    tensors = [tiled(shape, format, *dtype) for shape, format, _, *dtype in WHOLE]
    placed = put(tensors, specs, mesh)
    storages, results = storages_inside(placed, specs, mesh)

    assert jax.tree.structure(results) == jax.tree.structure(placed) == jax.tree.structure(tensors)
    for t, spec, held, inside, result in zip(tensors, specs, placed, storages, results, strict=True):
        parts = [np.asarray(t)[index] for index in slices(t.shape, spec, mesh)]
        expected = [npu.to_physical(part, t.format) for part in parts]
        on_device = {shard.device: shard.data for shard in held.data.addressable_shards}
        assert_same_bits([on_device[device] for device in mesh.devices.flat], expected)
        assert_same_bits(inside, expected)
        assert_same_bits(result.data, t.data)
        assert result.data.sharding.is_equivalent_to(held.data.sharding, t.data.ndim)


@on_both_meshes
def test_views_are_split_where_they_lie(mesh):
    w = tiled((64, 128))
    views = [w.T, w[3:40], w.reshape(64, 4, 32), tiled((3, 32, 32))[1].T, tiled((4, 5, 20)).reshape(20, 20)]
    specs = [P("a", "b"), P(None, "a"), P(None, BOTH), P("b"), P(BOTH)]
    placed = put(views, specs, mesh)
    assert jax.tree.structure(placed) == jax.tree.structure(views)

    def look(views):
        assert [t.format.name for t in views] == ["FRACTAL_NZ"] * 5
        assert views[0].strides == (1, 64)
        return views[0].data[None], npu.tree.to_arrays(views), views

    mapped = npu.shard_map(look, mesh=mesh, in_specs=(specs,), out_specs=(P(BOTH), specs, specs))
    compiled = jax.jit(mapped).lower(placed).compile()
    assert collectives(compiled) == []
    storages, arrays, results = compiled(placed)
    parts = [np.asarray(w.T)[index].T for index in slices(w.T.shape, specs[0], mesh)]
    assert_same_bits(storages, [nz_by_formula(part, 16) for part in parts])
    assert jax.tree.structure(results) == jax.tree.structure(views)
    for view, array, result in zip(views, arrays, results, strict=True):
        assert_same_bits(array, view)
        assert_same_bits(result, view)


@on_both_meshes
def test_other_views_are_copied_in_their_format(mesh):
    w = npu.tensor(labels((64, 20)), "NZ", c0=8)
    views = [w[16:48], w[:1].expand(32, 20), npu.tensor(labels((3, 4))).reshape(12)]
    placed = put(views, P("a"), mesh)
    assert_same_bits(placed[0].data, nz_by_formula(labels((64, 20))[16:48], 8))

    mapped = npu.shard_map(lambda ts: [t[None] for t in ts], mesh=mesh, in_specs=P("a"), out_specs=P("a"))
    results = jax.jit(mapped)(placed)
    assert [t.format.name for t in results] == ["FRACTAL_NZ", "FRACTAL_NZ", "ND"]
    for view, result in zip(views, results, strict=True):
        assert_same_bits(result, np.stack(np.split(np.asarray(view), 2)))


@on_both_meshes
@pytest.mark.parametrize("check_vma", [True, False])
def test_an_axis_behind_others_in_a_merged_one(mesh, check_vma):
    w = tiled((5, 32, 2, 2, 1), "FRACTAL_Z_3D")
    spec = P(None, "a", None, "b")
    with pytest.warns(UserWarning, match="each device keeps all of axis [13] of tree"):
        placed = put(w, spec, mesh)

    def loss(w):
        result, storages = npu.shard_map(
            lambda w: (w, w.data[None]),
            mesh=mesh,
            in_specs=spec,
            out_specs=(spec, P(BOTH)),
            check_vma=check_vma,
        )(w)
        return (result.data**2).sum() / 2, (result, storages)

    with jax.set_mesh(mesh):
        gradient, (result, storages) = jax.jit(jax.grad(loss, has_aux=True))(placed)
    parts = [np.asarray(w)[index] for index in slices(w.shape, spec, mesh)]
    assert_same_bits(storages, [npu.to_physical(part, "FRACTAL_Z_3D") for part in parts])
    assert_same_bits(result.data, w.data)
    assert_same_bits(gradient.data, w.data)


@on_both_meshes
def test_a_parallel_mlp_is_one_all_reduce(mesh):
    rng = np.random.default_rng(0)
    x, up, down = (rng.standard_normal(shape, np.float32) / 4 for shape in [(3, 20), (20, 64), (20, 64)])
    specs = (P(), {"up": P(None, BOTH), "down": P(BOTH)})
    arrays = put((x, {"up": up, "down": down.T}), specs, mesh)
    tensors = put((x, {"up": npu.tensor(up, "NZ"), "down": npu.tensor(down, "NZ").T}), specs, mesh)

    def mlp(shard_map, matmul):
        def on_each_device(x, weights):
            return jax.lax.psum(matmul(jnp.tanh(matmul(x, weights["up"])), weights["down"]), BOTH)

        return shard_map(on_each_device, mesh=mesh, in_specs=specs, out_specs=P())

    def gradients(f):
        return jax.jit(jax.value_and_grad(lambda *inputs: (f(*inputs) ** 2).sum(), (0, 1)))

    ours = mlp(npu.shard_map, npu.ops.matmul)
    with jax.set_mesh(mesh):
        assert collectives(jax.jit(ours).lower(*tensors).compile()) == ["all-reduce"]
        actual = gradients(ours)(*tensors)
        expected = gradients(mlp(jax.shard_map, jnp.matmul))(*arrays)
    assert jax.tree.structure(actual[1]) == jax.tree.structure(tensors)
    chex.assert_trees_all_close(npu.tree.map(np.asarray, actual), expected, atol=1e-5, rtol=1e-5)


def test_a_donated_result_is_written_in_place():
    cache = put(tiled((64, 16, 64)), P(None, None, "a"), AUTOMATIC)
    spec = P(None, None, "a")

    @npu.shard_map(mesh=AUTOMATIC, in_specs=spec, out_specs=spec)
    def write(cache):
        return jax.tree.map(lambda data: data.at[3].set(0), cache)

    compiled = jax.jit(write, donate_argnums=0).lower(cache).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < cache.nbytes / 8


def test_specs_as_jax_takes_them():
    tree = {"w": tiled((32, 20)), "rest": (labels((4,)), None)}
    calls = []

    @npu.shard_map(in_specs=(None, jax.tree.map(lambda _: P("a"), tree)), out_specs=P("a"))
    def shapes(label, tree):
        calls.append((label, npu.tree.map(np.shape, tree)))
        return tree

    with jax.set_mesh(EXPLICIT):
        placed = npu.device_put(tree, P("a"))
        result = shapes("static", placed)
    assert calls == [("static", {"w": (16, 20), "rest": ((2,), None)})]
    chex.assert_trees_all_equal(result, placed, tree)

    device = jax.devices("cpu")[1]
    assert npu.device_put(tree, {"w": device, "rest": None})["w"].data.devices() == {device}


def test_specs_from_types_and_one_mesh_axis_at_a_time():
    w = tiled((64, 32)).T

    @npu.shard_map(out_specs=P("a"), axis_names={"a"})
    def outer(w):
        assert w.shape == (16, 64)
        return npu.shard_map(inner, out_specs=P(None, "b"), axis_names={"b"})(w)

    def inner(w):
        assert w.shape == (16, 32)
        return w

    with jax.set_mesh(EXPLICIT):
        result = jax.jit(lambda w: outer(npu.device_put(w, P("a", "b"))))(w)
    assert_same_bits(result, w)


def test_a_result_can_be_left_unreduced():
    partial_sums = npu.shard_map(
        lambda w: jax.lax.pcast(w, "b", to="unreduced"), out_specs=P("a", unreduced={"b"})
    )
    with jax.set_mesh(EXPLICIT):
        w = npu.device_put(tiled((32, 32)), P("a", "b"))
        total = jax.jit(lambda w: jax.reshard(partial_sums(w), P()))(w)
    assert_same_bits(total, sum(np.split(labels((32, 32)), 2, axis=1)))


def test_under_vmap_and_scan():
    w = tiled((3, 32, 20))
    mapped = npu.shard_map(lambda w: w.T, mesh=AUTOMATIC, in_specs=P("a"), out_specs=P(None, "a"))
    for result in jax.jit(lambda w: (jax.vmap(mapped)(w), jax.lax.map(mapped, w)))(w):
        assert_same_bits(result, labels((3, 32, 20)).mT)


@pytest.mark.parametrize(
    ("t", "spec", "message"),
    [
        (
            tiled((40, 16)),
            P("a"),
            "size 40.* shard of 20 ends inside a tile.* multiple of 32, such as 32 or 64",
        ),
        (tiled((32, 32), dtype=np.int8).T, P("a"), "multiple of 64, such as 64"),
        (tiled((16, 32)).reshape(16, 4, 8), P(None, BOTH), "axis 1 .* multiple of 8, such as 8"),
        (tiled((1, 24, 1, 1), "NC1HWC0"), P(None, "a"), "tile of NC1HWC0"),
        (tiled((3, 5, 5)), P("a"), "2 devices in equal shards.* such as 2 or 4"),
        (tiled((32, 32)), P(None, None, "a"), "logical axes"),
        (tiled((32, 32)), P("c"), "the mesh has the axes"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(t, spec, message):
    with pytest.raises(ValueError, match=message) as error:
        npu.shard_map(lambda tree: (), mesh=AUTOMATIC, in_specs=spec, out_specs=())({"w": t})
    assert "args[0]['w']" in str(error.value)
    with jax.set_mesh(AUTOMATIC), pytest.raises(ValueError, match=message):
        npu.device_put(t, spec)


def test_other_mistakes(tmp_path):
    x = labels((10, 20))
    pad_each = npu.shard_map(lambda x: npu.tensor(x, "NZ"), mesh=AUTOMATIC, in_specs=P("a"), out_specs=P("a"))
    with pytest.raises(ValueError, match=r"axis 0 of result, of size 10.* shard of 5 ends inside a tile"):
        jax.eval_shape(pad_each, x)
    with pytest.raises(ValueError, match="in_specs must be a prefix"):
        npu.shard_map(lambda x: x, mesh=AUTOMATIC, in_specs=(P(), P()), out_specs=P())(x)
    with pytest.raises(TypeError, match="left out only if"):
        npu.shard_map(lambda x: x, mesh=AUTOMATIC, out_specs=P())(x)
    with pytest.raises(ValueError, match=re.escape("call jax.set_mesh")):
        npu.shard_map(lambda x: x, in_specs=P(), out_specs=P())(x)
    np.save(tmp_path / "wide.npy", labels((2,), np.int64))
    with pytest.raises(TypeError, match="x64"):
        put(npu.load(tmp_path / "wide.npy"), P("a"), AUTOMATIC)


@pytest.mark.parametrize(
    ("dtype", "spec", "update"),
    [("float32", P("a"), "set"), ("float32", P(None, "a"), "add"), ("bfloat16", P(None, None, "a"), "add")],
)
def test_a_small_write_on_an_automatic_mesh_stays_on_each_device(dtype, spec, update):
    columns = 64 if spec == P(None, None, "a") else 40
    x = jnp.asarray(labels((8, 64, columns), np.float32) % 64, dtype)
    cache = put(npu.tensor(x, "NZ").with_padding(7), spec, AUTOMATIC)
    blocks = jnp.array([1, 7, 1, 99])
    slots = jnp.array([3, 60, 3, 0])

    def write(cache, blocks):
        return getattr(cache.at[blocks, slots], update)(2)

    program = jax.jit(write).lower(cache, blocks).compile()
    written = program(cache, blocks)
    assert "all-gather" not in collectives(program)
    assert written.data.sharding.is_equivalent_to(cache.data.sharding, cache.data.ndim)
    assert_same_bits(written.data, npu.tensor(write(x, blocks), "NZ").with_padding(7).data)
