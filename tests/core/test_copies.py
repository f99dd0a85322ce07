import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxnpu as npu
from jaxnpu import Format
from jaxnpu.testing import formats, shapes, tensors, views
from tests.support import assert_same_bits, jitted_and_not, labels, nz_by_formula

NO_INTERNAL = {name: npu.Chip(name, allow_internal_format=False) for name in ("910A", "910B")}


class FromFiveAxes(chex.TestCase):
    """torch_npu merge request 22678."""

    @jitted_and_not
    def test_resize(self):
        for format in ("NCDHW", "NDHWC"):
            t = self.variant(lambda t: npu.resize(t, (25,)))(npu.full((1,) * 5, 3.0, format=format))
            assert (t.shape, t.storage_sizes, t.format) == ((25,), (25,), Format.NCDHW)
            np.testing.assert_array_equal(t, [3] + [np.nan] * 24)

    @jitted_and_not
    def test_masked_select(self):
        x, mask = labels((1, 1, 1, 1, 5, 5)), np.array([True, False, True, False, True])
        for chip, format in (("910B", Format.NCDHW), ("910A", Format.ND)):
            select = self.variant(lambda t, out, chip=chip: npu.masked_select(t, mask, out=out, chip=chip))
            picked = select(npu.tensor(x), npu.zeros((1,) * 5).view(-1))
            assert (picked.storage_sizes, picked.format) == ((25,), format)
            assert_same_bits(picked, x[..., mask].ravel())


@given(
    tensors(shapes(min_rank=5, max_size=200), format=st.sampled_from([27, 30, 32, 33])), shapes(max_size=400)
)
def test_resize_from_five_axes_keeps_the_flat_order(t, shape):
    resized = jax.jit(npu.resize, static_argnums=1)(t, shape)
    kept = min(t.size, resized.size)
    assert (resized.shape, resized.format) == (shape, Format.NCDHW)
    assert resized.storage_sizes == (shape if resized.size > t.size else t.shape)
    assert_same_bits(np.ravel(resized)[:kept], np.ravel(t)[:kept])


def test_resize_cases():
    assert npu.resize(npu.zeros((2, 3, 4, 5), format="NZ"), (2, 3, 4, 5)).format == Format.ND
    assert npu.resize(npu.zeros(20, format="5HD"), (4,), chip="910A").format == Format.ND
    assert npu.resize(npu.zeros((1,) * 5), (2, 3, 4, 5, 6, 7)).storage_sizes == (2, 3, 4, 5, 6, 7)
    assert npu.resize(npu.zeros(1, "int8"), (2,)).tolist() == [0, 127]


def test_masked_select_with_a_traced_mask():
    t = npu.tensor(labels((2, 3)), "NZ")
    for size, expected in ((2, [3, 4]), (8, [3, 4, 5, 6, 0, 0, 0, 0])):
        assert jax.jit(lambda t, size=size: npu.masked_select(t, t > 2, size=size))(t).tolist() == expected
    with pytest.raises(ValueError, match="size="):
        jax.jit(lambda t: npu.masked_select(t, t > 2))(t)
    with pytest.raises(TypeError, match="boolean"):
        npu.masked_select(t, [1, 0, 1])
    with pytest.raises(ValueError, match="broadcast"):
        npu.masked_select(t, [True, False])
    with pytest.raises(TypeError, match="out must have"):
        npu.masked_select(t, True, out=npu.zeros(1, "int32"))
    assert npu.masked_select(npu.zeros((0, 3)), True).shape == (0,)


@given(views(), st.sampled_from(["910A", "910B", *NO_INTERNAL.values()]), st.data())
def test_a_cast_keeps_the_values(t, chip, data):
    plain = npu.format_cast(t, "ND", chip=chip)
    cast = npu.format_cast(plain, data.draw(formats(plain.base_sizes)), chip=chip)
    assert_same_bits(cast, t)
    assert cast.data.shape == cast.storage_sizes


class Casts(chex.TestCase):
    @jitted_and_not
    def test_aclnn_tiles_the_view_and_the_legacy_path_its_base(self):
        x = labels((32, 32), np.float16)
        for chip, held, strides in (("910B", x.T, (32, 1)), ("910A", x, (1, 32))):
            t = self.variant(lambda t, chip=chip: npu.format_cast(t, "NZ", chip=chip))(npu.tensor(x).T)
            assert t.strides == strides
            assert_same_bits(t.data, nz_by_formula(held, 16))


@pytest.mark.parametrize(
    ("shape", "dtype", "chip", "c0", "format", "sizes"),
    [
        ((16, 32), "float32", "910B", None, 29, (2, 1, 16, 16)),
        ((16, 32), "float32", "910_93", 8, 29, (4, 1, 16, 8)),
        ((16, 32), "float32", "950", None, 50, (2, 1, 16, 16)),
        ((16, 32), "int32", "950", 32, 51, (1, 1, 16, 32)),
        ((16, 32), "float32", "950", 8, 29, (4, 1, 16, 8)),
        ((16, 32), "float8_e4m3fn", "950", None, 29, (1, 1, 16, 32)),
        ((16, 32), "float16", NO_INTERNAL["910A"], None, 2, (16, 32)),
        ((16, 32), "float16", NO_INTERNAL["910B"], None, 29, (2, 1, 16, 16)),  # aclnn does not consult it
        ((1, 1, 2, 2), "float32", NO_INTERNAL["910B"], None, 0, (1, 1, 2, 2)),  # but does not take this one
        ((0, 5), "float16", "910B", None, 29, (1, 0, 16, 16)),
    ],
)
def test_a_cast_to_nz_on_each_chip(shape, dtype, chip, c0, format, sizes):
    t = npu.format_cast(npu.ones(shape, dtype), "NZ", c0=c0, chip=chip)
    assert (t.format, t.storage_sizes) == (format, sizes)
    assert_same_bits(npu.format_cast(t, "ND", chip=chip), npu.ones(shape, dtype))


@pytest.mark.parametrize(
    ("shape", "start", "target", "options", "message"),
    [
        ((2, 3, 4, 5), "5HD", "NZ", {}, "in between"),
        ((2, 3, 4, 5, 6), None, "5HD", {}, "at most 4"),
        ((2, 3), None, "HWCN", {}, "cannot hold"),
        ((2, 3), None, 54, {}, "c0=8"),
        ((2, 3), None, "NZ", {"chip": "910A", "c0": 8}, "cannot choose C0"),
        ((2, 3), None, "NZ", {"chip": "910"}, "unknown chip.*910B"),
        ((1, 3), None, "NZ", {"chip": "950"}, "more than one row"),
        ((0, 3), None, "NZ", {"chip": "950"}, "empty"),
        ((3,), None, "NZ", {"chip": "950"}, "two axes"),
        ((2, 3), None, "5HD", {"chip": "950"}, "no such conversion"),
    ],
)
def test_cast_refusals(shape, start, target, options, message):
    with pytest.raises(ValueError, match=message):
        npu.format_cast(npu.zeros(shape, "float16", format=start), target, **options)


def test_a_relabel_leaves_its_input_alone():
    t = npu.zeros((2, 2))
    assert (npu.format_cast(t, "NHWC").format, t.format) == (Format.NHWC, Format.ND)


@pytest.mark.parametrize(
    ("format", "view", "options", "result", "strides"),
    [
        ("ND", lambda t: t.mT, {}, 2, (512, 1, 32)),
        ("ND", lambda t: t.mT[:, ::2], {}, 2, (256, 1, 16)),
        ("ND", lambda t: t.mT, {"memory_format": "contiguous"}, 2, (512, 16, 1)),
        ("ND", lambda t: t.mT, {"chip": "910A"}, 2, (512, 16, 1)),
        ("NZ", lambda t: t, {}, 29, (512, 32, 1)),
        ("NZ", lambda t: t[1], {}, 29, (32, 1)),
        ("NZ", lambda t: t[:, 2:5, 1:], {}, 29, (93, 31, 1)),
        ("NZ", lambda t: t.view(32, 32), {}, 2, (32, 1)),
        ("NZ", lambda t: t.mT, {}, 2, (512, 16, 1)),
        ("NZ", lambda t: t, {"chip": NO_INTERNAL["910B"]}, 2, (512, 32, 1)),
        ("5HD", lambda t: t[1], {}, 2, (32, 1)),
    ],
)
def test_clone(format, view, options, result, strides):
    t = view(npu.tensor(labels((2, 16, 32)), format))
    copy = npu.clone(t, **options)
    assert (copy.format, copy.strides, copy.offset) == (result, strides, 0)
    assert_same_bits(copy, t)


def test_a_clone_outlives_a_donated_original():
    t = npu.ones((4, 4))
    copy = npu.clone(t)
    jax.jit(lambda t: t.at[0].set(2), donate_argnums=0)(t)
    assert t.data.is_deleted()
    assert copy.sum() == 16


def test_contiguous_does_not_leave_an_internal_format():
    t = npu.tensor(labels((3, 5)), "NZ")
    assert npu.contiguous(t) is t
    assert_same_bits(npu.contiguous(t.T).data, labels((3, 5)).T)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "int8"])
def test_the_910b_casts_eight_bit_floats_by_the_legacy_path(dtype):
    cast = npu.format_cast(npu.zeros((32, 32), dtype).T, "NZ")
    assert cast.strides == ((32, 1) if dtype == "int8" else (1, 32))


@pytest.mark.parametrize(
    ("matrix", "index", "format"),
    [((16, 32), 1, Format.FRACTAL_NZ), ((15, 32), 0, Format.FRACTAL_NZ), ((15, 32), 1, Format.ND)],
)
def test_a_clone_of_a_later_matrix_keeps_its_tiles_only_if_they_are_aligned(matrix, index, format):
    x = labels((2, *matrix))
    copy = npu.clone(npu.tensor(x, "NZ")[index])
    assert copy.format == format
    assert_same_bits(copy, x[index])


def test_masked_select_into_a_strided_out_that_is_as_long_as_the_input():
    picked = npu.masked_select(labels((4,)), [True, False, True, True], out=npu.zeros(8)[::2])
    assert picked.tolist() == [1, 3, 4]
