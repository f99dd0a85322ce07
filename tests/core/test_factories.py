import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given

import jaxnpu as npu
from jaxnpu.testing import tensors, views
from tests.support import (
    TYPES_32,
    TYPES_64,
    assert_same_bits,
    jitted_and_not,
    labels,
    needs_torch,
    nz_by_formula,
    random_bits,
    run,
)


class EmptyLike(chex.TestCase):
    @jitted_and_not
    def test_keeps_a_transpose(self):
        t = npu.zeros((16, 32)).T
        assert self.variant(npu.empty_like)(t).strides == (1, 32)
        assert self.variant(lambda t: npu.empty_like(t, memory_format="contiguous"))(t).strides == (16, 1)

    @jitted_and_not
    def test_an_internal_format_is_row_major(self):
        like = self.variant(npu.empty_like)(npu.zeros((15, 33), format="NZ").T)
        assert (like.format, like.strides) == (npu.Format.FRACTAL_NZ, (15, 1))
        assert_same_bits(like.data, nz_by_formula(np.full((33, 15), np.nan, np.float32), 16))


@given(views(tensors(format="ND")))
def test_empty_like_infers_dense_strides_as_pytorch(t):
    torch = needs_torch()
    # Doubling the strides leaves gaps, so that PyTorch infers too, as torch_npu always does.
    peer = torch.empty_like(torch.empty_strided(t.shape, [2 * s for s in t.strides]))
    if t.size > 1:
        assert npu.empty_like(t).strides == peer.stride()
    assert npu.ones_like(t).sum() == t.size


@pytest.mark.parametrize(
    ("shape", "strides", "dense"),
    [((5, 4), (1, 10), (1, 5)), ((4, 5), (0, 1), (5, 1)), ((1, 4), (100, 1), (4, 1))],
)
def test_dense_strides(shape, strides, dense):
    assert npu.empty_like(npu.empty_strided(shape, strides)).strides == dense


def test_empty_like_and_formats():
    nhwc, nz = npu.zeros((2, 3, 4, 5), format="NHWC"), npu.zeros((3, 40), "float16", format="NZ")
    assert npu.empty_like(nhwc).format == npu.Format.NCHW
    assert npu.empty_like(nhwc, memory_format="contiguous").format == npu.Format.NHWC
    assert npu.empty_like(nz, dtype="int8").storage_sizes == (2, 1, 16, 32)
    for chip in ("950", npu.Chip("910B", allow_internal_format=False)):
        assert npu.empty_like(nz, chip=chip).format == npu.Format.ND
    assert npu.zeros_like(npu.zeros((1, 2, 3, 4, 5), format="6HD")[0]).format == npu.Format.NCHW
    with pytest.raises(ValueError, match="channels_last"):
        npu.empty_like(nhwc, memory_format="channels_last")


@pytest.mark.parametrize("name", TYPES_32)
def test_factories_of_every_type(name):
    assert not np.asarray(npu.zeros((3, 5), name, format="NZ").data).view(np.uint8).any()
    assert np.asarray(npu.ones((3, 5), name, format="NZ")).astype(complex).sum() == 15
    unwritten = np.asarray(npu.empty(2, name)).astype(complex)
    largest = {"bool": 1, "float4_e2m1fn": 6} | ({name: jnp.iinfo(name).max} if "int" in name else {})
    assert (unwritten == largest[name]).all() if name in largest else np.isnan(unwritten).all()


def test_a_vector_in_fractal_nz_warns_and_stays_nd():
    with pytest.warns(UserWarning, match="stored as ND"):
        assert npu.zeros(12, format="NZ").format == npu.Format.ND
    column = npu.tensor(labels((20,)), "FRACTAL_NZ_C0_4")
    assert_same_bits(column.data, nz_by_formula(labels((20, 1)), 4))
    assert_same_bits(npu.from_physical(column.data.ravel(), 53, (20,)), labels((20,)))


@pytest.mark.parametrize("name", TYPES_64)
def test_64_bit_arrays_are_never_narrowed_in_silence(name):
    x, t = np.ones(2, name), npu.zeros(2)
    attempts = (npu.tensor, t.__add__, t.at[:].set, lambda x: npu.stack([x]), lambda x: npu.zeros(2, x.dtype))
    for attempt in attempts:
        with pytest.raises(TypeError, match=r"dtype=.*jax_enable_x64"):
            attempt(x)
    assert npu.tensor(x, dtype="complex64").tolist() == [1, 1]
    with jax.enable_x64():
        x = random_bits((3, 5), name)
        assert_same_bits(npu.tensor(x, "NZ").T.to_array(), x.T)


def test_python_values():
    assert [npu.tensor(x).dtype for x in ([1.5], 2, [True], 1j)] == ["float32", "int32", "bool", "complex64"]
    assert jax.jit(lambda a: npu.tensor([a, 2.0]))(1.0).tolist() == [1, 2]
    assert npu.full(2, 7).dtype == np.int32
    for attempt in (lambda: npu.tensor([2**40]), lambda: npu.full(2, 300, "int8"), lambda: npu.tensor(2**70)):
        with pytest.raises((ValueError, TypeError)):
            attempt()
    with pytest.raises(TypeError, match="x must be"):
        npu.tensor("text")


def test_conversions_neither_wrap_in_silence_nor_depend_on_jit():
    x = np.float32([300, -1, np.nan])
    for convert in (lambda x: npu.tensor(x, dtype="uint8"), jax.jit(lambda x: npu.tensor(x).astype("uint8"))):
        assert convert(x).tolist() == [255, 0, 0]
    for value in (300.0, np.nan, [0, 2**63]):
        with pytest.raises(ValueError, match="do not fit"):
            npu.tensor(value, dtype="int8")
    big = npu.tensor(np.uint32([4_000_000_000]))
    for attempt in (lambda: npu.tensor([np.ones(2)]), lambda: npu.stack([big, [1]]), lambda: big > [5]):
        with pytest.raises(TypeError, match="x64"):
            attempt()
    with jax.enable_x64():
        assert npu.tensor([1, 2**64 - 1], dtype="uint64").tolist() == [1, 2**64 - 1]


def test_a_tensor_does_not_follow_its_source():
    x = np.zeros(4096, np.float32)
    t = npu.tensor(x)
    x += 1
    assert t.sum() == 0


def test_from_physical():
    x = labels((16, 32))
    assert npu.from_physical(nz_by_formula(x, 8), "NZ", x.shape).c0 == 8
    assert_same_bits(npu.from_physical(nz_by_formula(x, 8).ravel(), "NZ", x.shape, c0=8), x)
    assert_same_bits(npu.from_physical(x.ravel(), "NHWC", (2, 8, 4, 8)), x.reshape(2, 8, 4, 8))
    for format, shape, message in [
        ("NZ", (16, 32), "pass c0"),
        ("NZ", (32,), "to_logical"),
        ("HWCN", (512,), "hold"),
    ]:
        with pytest.raises(ValueError, match=message):
            npu.from_physical(x.ravel(), format, shape)


@pytest.mark.parametrize(
    "name", ["float32", "float16", "bfloat16", "float8_e4m3fn", "int8", "bool", "complex64"]
)
def test_torch_there_and_back(name):
    """torch_npu merge requests 21925 and 32903: a transposed tensor keeps its strides and its values."""
    torch = needs_torch()
    x = random_bits((32, 64), name)
    peer = torch.from_numpy(x.view(np.uint8)).view(getattr(torch, name)).T
    t = npu.from_torch(peer)
    assert (t.strides, t.storage_sizes) == ((1, 64), (64, 32))
    assert_same_bits(t, x.T)
    assert np.asarray(t.data).tobytes() == x.tobytes()
    back = t.to_torch()
    assert (back.stride(), back.dtype) == ((1, 64), peer.dtype)
    assert back.T.view(torch.uint8).numpy().tobytes() == x.tobytes()


@pytest.mark.parametrize("shape", [(3,), (2, 3), (2, 3, 4)])
@pytest.mark.parametrize("format", ["NC1HWC0", "FRACTAL_Z"])
def test_the_formats_own_axes_may_be_named_for_a_shorter_shape(shape, format):
    x = labels(shape)
    t = npu.tensor(x, format, axes="NCHW")
    assert_same_bits(t, x)
    assert_same_bits(t.data, npu.to_physical(x, format, axes="NCHW"))
    assert run(f"explain {'x'.join(map(str, shape))} float32 {format} --axes NCHW --json")["size"] == x.size
