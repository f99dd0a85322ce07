import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnpu as npu
from jaxnpu import Format
from tests.support import assert_same_bits, labels, needs_torch, nz_by_formula, random_bits

X = labels((3, 3))
NAMES = ["add", "sub", "mul", "truediv", "floordiv", "mod", "matmul", "lt", "le", "gt", "ge", "eq", "ne"]


@pytest.mark.parametrize("name", NAMES)
def test_operators_give_row_major_tensors(name):
    t, apply = npu.tensor(X, "NZ").T, getattr(operator, name)
    for result, expected in [(apply(t, t.T), apply(X.T, X)), (apply(X, t), apply(X, X.T))]:
        assert (result.format, result.strides) == (Format.ND, (3, 1))
        np.testing.assert_allclose(result, expected, rtol=1e-6)
    assert isinstance(apply(jnp.asarray(X), t), jax.Array)


def test_numbers_take_the_tensors_type():
    t = npu.ones((1, 1, 2, 2), "float16", format="5HD")
    for result in (t * 2.0, 2**t, -t, t + np.float64(1), jax.jit(operator.mul)(t, 2.0)):
        assert (result.dtype, result.format) == (np.float16, Format.NCHW)
    assert (1 - t * 3).tolist() == [[[[-2, -2], [-2, -2]]]]
    with pytest.raises(TypeError):
        t + "1"


def test_numpy_and_jax_functions():
    t = npu.tensor(X[None], "NZ")
    assert jnp.reshape(t, (9,)).format == np.squeeze(t, axis=0).format == Format.FRACTAL_NZ
    for function in ("sum", "mean", "transpose", "max", "cumsum", "ravel", "all", "square"):
        for xp in (np, jnp):
            np.testing.assert_allclose(getattr(xp, function)(t), getattr(np, function)(X[None]))
    assert_same_bits(np.reshape(t, (9,), order="F"), X.reshape(9, order="F"))
    assert_same_bits(np.moveaxis(t, 0, 2), X[..., None])
    assert f"{t[0, 1, 1]:.2f}" == "5.00"
    assert (len(t), float(t[0, 1, 1]), bool(t[0, 0, 0] == 1)) == (1, 5.0, True)


def test_a_tensor_is_immutable_and_has_no_public_constructor():
    t = npu.tensor(X)
    for name in ("data", "shape", "other"):
        with pytest.raises(AttributeError):
            setattr(t, name, None)
    with pytest.raises(TypeError, match=r"npu\.tensor"):
        npu.NpuTensor(X)


def test_astype():
    t = npu.tensor(X, "NZ")
    assert t.astype("float32") is t
    half = t.T.astype("float16")
    assert_same_bits(half, X.T.astype(np.float16))
    assert_same_bits(half.data, X.astype(np.float16))


@pytest.mark.parametrize("before", ["int8", "float16", "float32", "complex64"])
@pytest.mark.parametrize("after", ["uint8", "int16", "int32", "complex64"])
@pytest.mark.parametrize("format", ["ND", "NZ"])
def test_bitcast_is_pytorchs_view(before, after, format):
    x = random_bits((5, 48), before)
    t, peer = npu.tensor(x, format)[1::2, 8:24], needs_torch().from_numpy(x)[1::2, 8:24]
    cast, peer = t.bitcast(after), peer.view(getattr(needs_torch(), after))
    assert (cast.strides, cast.offset) == (peer.stride(), peer.storage_offset())
    assert_same_bits(cast, peer.numpy())
    assert np.asarray(cast.data).tobytes() == np.asarray(t.data).tobytes()


def test_vllm_ascend_12885_words_keep_the_tiling_of_bytes():
    x = random_bits((32, 64), "int8")
    words = npu.format_cast(npu.tensor(x), "NZ").bitcast("int32")
    assert np.asarray(words.data).tobytes() == nz_by_formula(x, 32).tobytes()
    assert_same_bits(npu.format_cast(words.bitcast("int8"), "ND").data, x)


def test_vllm_ascend_4245_raw_order_is_not_row_major():
    t = npu.format_cast(npu.tensor(np.arange(512, dtype=np.float16).reshape(16, 32)), "NZ")
    assert (t.data.ravel()[16], t.view(-1)[16].item()) == (32, 16)


def test_bitcast_refusals():
    t = npu.full((4, 6), 2, "int8")
    for source, dtype, message in [
        (t.T, "int16", "stride 1"),
        (t, "int32", "multiple of 4"),
        (t[:, 1:5], "int16", "offset"),
        (npu.tensor(t, "5HD"), "int16", "plain format"),
        (t, "bool", "0 or 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            source.bitcast(dtype)


def test_text_and_html_show_the_descriptor_and_the_logical_values():
    t = npu.tensor(labels((16, 32)), "NZ")
    for text in (repr(t), t._repr_html_()):
        for part in ("(16, 32)", "float32", "FRACTAL_NZ", "(2, 1, 16, 16)", "(32, 1)", "16.,  17.,"):
            assert part in text
    assert t._repr_html_().count("<rect") == 32
    assert "<rect" in t[0]._repr_html_()
    assert "&lt;b&gt;" in jax.tree.map(lambda _: "<b>", t)._repr_html_()
    assert "abstract" in repr(jax.eval_shape(lambda: t))
    texts = []
    jax.jit(lambda t: texts.append(repr(t)))(t)
    assert "traced" in texts[0]


def test_a_bitcast_that_the_storage_forbids_names_the_tensors_own_shape():
    with pytest.raises(ValueError, match=r"cannot bitcast shape \(4,\)"):
        npu.zeros(7, "int8")[:4].bitcast("int32")
