"""`padding`, `with_padding` and `index_at`, against storages whose elements are their own labels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jaxnpu as npu
from jaxnpu import testing
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.placement.allocation import place_in_layout
from jaxnpu._src.placement.buffers import padding_mask
from tests.support import assert_same_bits, digest, figures, labels, nz_by_formula, random_bits

X = labels((3, 5))
IS_PADDING = nz_by_formula(X, 16) == 0


def assert_agrees_with_labels(t):
    """Checks a view of a storage whose elements are distinct and not zero."""
    data = np.asarray(t.data)
    assert_same_bits(t.padding, data == 0)
    first_index = {}
    for index, label in np.ndenumerate(np.asarray(t)):
        first_index.setdefault(label, index)
    assert [t.index_at(at) for at in range(data.size)] == [first_index.get(label) for label in data.ravel()]


def test_every_layout_of_upstreams_converters():
    rng = np.random.default_rng(0)
    for case in figures("layouts"):
        x = labels(case["shape"], np.int32)
        options = {"c0": case.get("c0"), "groups": case.get("groups", 1), "axes": case["axes"]}
        buffer = npu.to_physical(x, case["format"], **options)
        assert digest(buffer) == case["sha256"]
        placement = place_in_layout(x.shape, Layout.parse(case["format"], **options), x.dtype)
        assert_same_bits(padding_mask(placement.descriptor), buffer == 0)
        for at in [*rng.choice(buffer.size, 20), *rng.choice(np.flatnonzero(buffer), 20)]:
            index = placement.index_at(int(at))
            assert (0 if index is None else x[index]) == buffer.flat[at], case


@given(st.data())
def test_every_format_and_view(data):
    shape = data.draw(testing.shapes(max_size=20))
    base = jax.device_get(npu.tensor(labels(shape), data.draw(testing.formats(shape))))
    assert_agrees_with_labels(data.draw(testing.view_chains(shape))(base))


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 5)), max_size=4), st.integers(0, 3))
def test_any_strides_give_the_first_index(axes, offset):
    base = jax.device_get(npu.tensor(labels((64,))))
    assert_agrees_with_labels(base.as_strided([size for size, _ in axes], [step for _, step in axes], offset))


def test_batches_merged_rows_and_packed_words():
    images = jax.vmap(lambda x: npu.tensor(x, "NC1HWC0"))(labels((2, 1, 3, 2, 2)))
    merged = npu.from_physical(nz_by_formula(labels((17, 3)), 16).reshape(1, 1, 32, 16), "NZ", (17, 3))
    words = npu.tensor(labels((3, 8), np.int8), "NZ").bitcast("int32")
    for t in (images, merged, words):
        assert_agrees_with_labels(t)
    jax.vmap(lambda t: assert_same_bits(t.padding, images.padding[0]))(images)
    filled = jax.vmap(npu.NpuTensor.with_padding)(images, jnp.array([-1, -2]))
    assert [set(np.asarray(data)[images.padding[0]]) for data in filled.data] == [{-1}, {-2}]


def test_positions_past_32_bits_from_the_end_and_outside():
    t = jax.eval_shape(lambda: npu.zeros((70001, 70003), "int8", format="NZ")).T[5:]
    assert t.index_at(t.locate((69990, 70000))) == (69990, 70000)
    small = npu.tensor(X, "NZ")
    assert (small.index_at(-256), small.index_at(-1), small.index_at(np.int64(17))) == ((0, 0), None, (1, 1))
    for outside in (256, -257):
        with pytest.raises(IndexError, match="256 elements"):
            small.index_at(outside)
    with pytest.raises(TypeError, match="position must be an integer"):
        small.index_at(1.0)


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float8_e5m2", "int4", "float4_e2m1fn", "complex64"])
def test_with_padding_changes_no_other_bit(dtype):
    t = npu.tensor(random_bits((31, 33), dtype), "NZ")
    expected = np.array(t.data)
    expected[nz_by_formula(labels(t.shape), t.c0) == 0] = 1
    for view in (t[1:].T, jax.device_get(t)[1:].T):
        filled = view.with_padding(1)
        assert type(filled.data) is type(view.data)
        assert_same_bits(filled.data, expected)
        testing.assert_tensors_equal(filled, view, check_layout=True)


def test_with_padding_under_jit_and_grad():
    t = npu.tensor(X, "NZ", dtype="bfloat16")
    total = jax.jit(jax.grad(lambda t, value: t.with_padding(value).data.sum(), argnums=(0, 1)))
    of_tensor, of_value = total(t, 2.0)
    np.testing.assert_array_equal(of_tensor.data, ~IS_PADDING)
    assert of_value == IS_PADDING.sum()
    assert jax.jit(lambda t: t.data[~t.padding])(t).tolist() == X.ravel().tolist()
    with jax.debug_nans():
        dirty = t.with_padding(np.nan)
    np.testing.assert_array_equal(np.isnan(dirty.data), IS_PADDING)


def test_with_padding_keeps_a_sharding():
    mesh = jax.make_mesh((2,), ("data",))
    t = jax.device_put(npu.tensor(np.stack([X, X]), "NZ"), NamedSharding(mesh, P("data")))
    filled = t.with_padding(-1)
    assert filled.data.sharding.is_equivalent_to(t.data.sharding, t.data.ndim)
    np.testing.assert_array_equal(np.asarray(filled.data) == -1, [IS_PADDING, IS_PADDING])


def test_the_values_that_padding_takes(tmp_path):
    noise = -labels((16, 16))
    assert_same_bits(
        npu.tensor(X, "NZ").with_padding(noise).data, np.where(IS_PADDING, noise, nz_by_formula(X, 16))
    )
    nz_by_formula(X.astype(np.int64), 16).tofile(tmp_path / "wide.bin")
    wide = npu.load(tmp_path / "wide.bin", shape=X.shape, dtype="int64", format="NZ")
    np.testing.assert_array_equal(wide.with_padding(2**40).data == 2**40, IS_PADDING)
    for t in (npu.tensor(X, "NZ", dtype="int8"), npu.tensor(X, dtype="int8"), wide):
        for bad in (np.nan, [1, 2]):
            with pytest.raises(ValueError, match=r"do not fit|NaN|broadcast"):
                t.with_padding(bad)
