"""`vmap` and `scan` over axis 0, beside a loop."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxnpu as npu
from jaxnpu.testing import assert_tensors_equal, shapes, tensors, view_chains, views
from tests.support import assert_same_bits, labels


def by_scan(f):
    return lambda xs: jax.lax.map(f, xs)


MAPS = st.sampled_from([jax.vmap, by_scan])


@settings(max_examples=40)
@given(views(tensors(shapes(min_rank=1, max_size=600))).filter(lambda t: t.ndim and t.data.ndim), MAPS)
def test_mapping_into_any_view_is_right_or_raises(t, mapped):
    try:
        rows = mapped(npu.NpuTensor.to_array)(t)
    except ValueError as error:
        assert "to_array()" in str(error)
    else:
        assert_same_bits(rows, np.asarray(t))


@given(tensors(shapes(max_size=600)), st.data(), MAPS)
def test_any_result_comes_out_of_a_map_and_goes_back_in(model, data, mapped):
    chain, x = data.draw(view_chains(model.shape)), labels((2, *model.shape))

    def make(row):
        return chain(npu.tensor(row, model.format))

    result, loop = mapped(make)(x), np.stack([np.asarray(make(row)) for row in x])
    assert_same_bits(result, loop)
    assert_same_bits(result.to_array(), loop)
    assert_same_bits(mapped(npu.NpuTensor.to_array)(result), loop)


@given(views())
def test_a_placement_survives_flattening(t):
    leaves, structure = jax.tree.flatten(t)
    assert_tensors_equal(jax.tree.unflatten(structure, leaves), t, check_layout=True)


@pytest.mark.parametrize(
    ("shape", "format", "view"),
    [
        ((5, 20), None, lambda t: t.reshape(5, 2, 10)),
        ((1, 5, 20), None, lambda t: t[:, :2].reshape(1, 40)),
        ((3, 5, 20), "NZ", lambda t: t.mT[:, 3:]),
        ((3, 18, 2, 4), "NC1HWC0", lambda t: t),
        ((3, 18, 2, 4), "NC1HWC0", lambda t: t.permute(0, 2, 3, 1)),
        ((2, 18, 3, 2, 4), "NDC1HWC0", lambda t: t[:, 1:]),
    ],
)
@pytest.mark.parametrize("mapped", [jax.vmap, by_scan])
def test_ordinary_code_maps(shape, format, view, mapped):
    t = view(npu.tensor(labels(shape), format))
    first, written = mapped(lambda row: (row[0], row.at[0].set(-1)))(t)
    assert_same_bits(first, np.asarray(t)[:, 0])
    assert_tensors_equal(written, t.at[:, 0].set(-1), check_layout=True)


def test_per_example_gradients_of_a_tiled_weight(tmp_path):
    w, x = npu.tensor(labels((20, 18, 3, 3)), "FRACTAL_Z"), labels((4, 20, 18, 3, 3))
    gradients = jax.vmap(jax.grad(lambda w, x: (w * x).sum()), (None, 0))(w, x)
    assert_same_bits(gradients.data[2], npu.to_physical(x[2], "FRACTAL_Z"))
    npu.save(tmp_path / "g.safetensors", gradients)
    for same in (
        gradients,
        npu.format_cast(gradients, "ND"),
        npu.clone(gradients),
        *npu.load(tmp_path / "g.safetensors").values(),
    ):
        assert_same_bits(same, x)


def test_a_jacobian_is_a_batch():
    w = npu.tensor(labels((2, 3)), "NZ")
    assert_same_bits(
        jax.jacrev(lambda w: (w * w)[0] + 0)(w), jax.jacrev(lambda w: (w * w)[0])(jnp.asarray(w))
    )


def test_a_copy_can_be_a_loops_carry_under_a_map():
    t = npu.format_cast(npu.ones((2, 3, 4, 5)), "ND")
    copied = jax.vmap(lambda x: jax.lax.fori_loop(0, 2, lambda _, carry: carry.copy(), x))(t)
    assert (copied.format.name, copied.tolist()) == ("ND", t.tolist())
