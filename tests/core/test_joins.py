import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxnpu as npu
from jaxnpu import Format
from jaxnpu.testing import shapes, tensors
from tests.support import assert_same_bits, jitted_and_not, labels, nz_by_formula


def mixed(x):
    """Five tensors of one shape, with the values x to x + 4."""
    padded = np.pad(x + 3, 1)
    formats = [npu.tensor(x), npu.tensor(x + 1, "NZ"), npu.tensor((x + 2).T, "5HD").T]
    return [*formats, npu.tensor(padded, "NZ")[1:-1, 1:-1], npu.tensor(x + 4, "NZ")]


class Stack(chex.TestCase):
    @jitted_and_not
    def test_every_axis(self):
        for dtype in (np.float16, np.float32, np.int8):
            x = labels((2, 3), dtype)
            for axis in range(-3, 3):
                stacked = self.variant(lambda ts, axis=axis: npu.stack(ts, axis))(mixed(x))
                assert_same_bits(stacked.data, np.moveaxis(np.stack([x + i for i in range(5)]), 0, axis))

    @jitted_and_not
    def test_the_gradient_unstacks(self):
        weights = labels((2, 5, 3))
        loss = jax.grad(lambda ts: (npu.stack(ts, 1) * weights).sum())
        gradients = self.variant(loss)(mixed(labels((2, 3))))
        for at, gradient in enumerate(gradients):
            assert_same_bits(gradient, weights[:, at])
        assert_same_bits(gradients[1].data, nz_by_formula(weights[:, 1], 16))


@given(shapes(max_rank=4, max_size=200), st.data())
def test_joins_equal_numpys(shape, data):
    types = st.sampled_from(["float16", "float32"])
    inputs = data.draw(st.lists(tensors(shape, types), min_size=1, max_size=3))
    arrays, axis = [np.asarray(t) for t in inputs], data.draw(st.integers(-len(shape) - 1, len(shape)))
    stacked = npu.stack(inputs, axis)
    assert_same_bits(stacked, np.stack(arrays, axis))
    for part, array in zip(npu.unstack(stacked, axis), arrays, strict=True):
        np.testing.assert_array_equal(part, array)
    if shape:
        assert_same_bits(
            npu.concatenate(inputs, axis % len(shape)), np.concatenate(arrays, axis % len(shape))
        )


def test_more_inputs_than_one_concatenation_takes():
    x = labels((70, 3))
    assert_same_bits(npu.stack(list(x), -1), x.T)


def test_formats_of_results():
    nchw, tiled = npu.zeros((2, 16, 1, 1)), npu.zeros((2, 16, 1, 1), format="5HD")
    assert npu.stack([nchw[0]]).format == Format.NCHW
    assert npu.stack([nchw]).format == Format.NCDHW
    assert npu.stack([nchw], chip="910A").format == npu.stack([nchw, tiled]).format == Format.ND
    assert npu.concatenate([tiled, nchw]).format == Format.NC1HWC0
    assert npu.concatenate([nchw[:0], tiled]).format == Format.NCHW
    assert npu.concatenate([tiled, nchw[:, :3]], 1).format == Format.NCHW
    with pytest.raises(ValueError, match="950"):
        npu.stack([tiled], chip="950")


def test_out():
    parts = list(labels((2, 3)))
    out = npu.stack(parts, out=npu.zeros((4, 3))[1:3])
    assert out.base.tolist() == [[0, 0, 0], [1, 2, 3], [4, 5, 6], [0, 0, 0]]
    out = npu.concatenate(parts, out=npu.zeros((2, 2), format="NZ"))
    assert (out.tolist(), out.format, out.storage_sizes) == ([1, 2, 3, 4, 5, 6], Format.ND, (6,))


@pytest.mark.parametrize("join", [npu.stack, npu.concatenate])
def test_refusals(join):
    t = npu.zeros((2, 3))
    with pytest.raises(ValueError, match="at least one"):
        join([])
    with pytest.raises(ValueError, match=r"\(2, 3\).*\(3, 2\)"):
        join([t, t.T])
    with pytest.raises(ValueError, match="axis 3 is out of range"):
        join([t], 3)
    with pytest.raises(TypeError, match="sequence"):
        join(t)
