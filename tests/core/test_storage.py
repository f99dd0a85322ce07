"""Reads, writes and resizes through views, beside PyTorch on the CPU."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxnpu as npu
from jaxnpu._src.core import storage
from jaxnpu._src.views.strides import overlaps_itself
from jaxnpu.testing import shapes, tensors, view_chains, views
from tests.support import TYPES_32, assert_same_bits, labels, needs_torch, nz_by_formula, random_bits


def assert_matches(t, peer):
    assert (t.shape, t.strides, t.offset) == (peer.shape, peer.stride(), peer.storage_offset())
    expected = peer.clone().numpy()  # numpy() would pin the storage against resizing
    assert_same_bits(t.to_array(), expected)
    assert_same_bits(t, expected)


@settings(max_examples=100)
@given(tensors(), st.data())
def test_chains_of_views_writes_and_resizes(t, data):
    torch = needs_torch()
    whole = torch.empty(t.shape).copy_(torch.tensor(np.asarray(t)))
    chain = data.draw(view_chains(t.shape))
    view, peer = chain(t), chain(whole)
    assert_matches(view, peer)
    new = -labels(view.shape)
    if overlaps_itself(view._placement.view):
        with pytest.raises(ValueError, match="overlaps itself"):
            npu.copy_into(view, new)
    else:
        view = npu.copy_into(view, new)
        peer.copy_(torch.from_numpy(np.asarray(new)))
        assert_matches(view, peer)
        assert view.format == t.format
        assert_same_bits(view.data, npu.tensor(whole.clone(), t.format).data)
    if t.format != npu.Format.NHWC:
        shape, kept = data.draw(shapes(max_size=600)), whole.numel()
        resized, peer = npu.resize(view, shape), peer.resize_(shape)
        flat = torch.empty(0).set_(peer.untyped_storage())
        flat[kept:] = np.nan
        assert_matches(resized, peer)
        assert_same_bits(np.asarray(resized.base).ravel(), flat.numpy())


def test_the_comparison_catches_a_dropped_offset(monkeypatch):
    t, peer = npu.tensor(labels((20, 20)), "NZ")[3:], needs_torch().from_numpy(labels((20, 20)))[3:]
    assert_matches(t, peer)
    find_box = storage.find_box
    monkeypatch.setattr(storage, "find_box", lambda view, base: find_box(view._replace(offset=0), base))
    with pytest.raises(AssertionError):
        assert_matches(t, peer)


@given(views(), st.data())
def test_locate_names_the_element(t, data):
    if t.size:
        index = tuple(data.draw(st.integers(-n, n - 1)) for n in t.shape)
        assert np.asarray(t.data).ravel()[t.locate(index)] == t.to_array()[index]
    with pytest.raises(IndexError, match="no element"):
        t.locate((*t.shape, 0))


@given(views(), st.data())
def test_reshape_and_flatten(t, data):
    torch = needs_torch()
    peer = torch.tensor(np.asarray(t.base)).as_strided(t.shape, t.strides, t.offset)
    assert_matches(t.reshape(t.shape[::-1]), peer.reshape(t.shape[::-1]))
    start = data.draw(st.integers(0, max(0, t.ndim - 1)))
    assert_matches(t.flatten(start), peer.flatten(start))


FORMATS, PAIR, MASK = np.array([2, 0, -1]), np.array([[1], [0]]), labels((4, 5)) % 3 == 0


@pytest.mark.parametrize(
    "index",
    [
        FORMATS,
        [1, 2],
        (slice(1, None), FORMATS),
        (FORMATS, slice(None), PAIR + np.arange(3)),
        (0, slice(None), FORMATS),  # NumPy would move the picked axis to the front
        (np.array(1), slice(None), FORMATS),
        (..., None, FORMATS),
        (slice(None), MASK),
        labels((3, 4, 5)) % 7 == 0,
        True,
        (1, False),
        np.array([], np.int64),
        (np.int64(1), np.array(2)),
    ],
    ids=str,
)
@pytest.mark.parametrize("format", ["ND", "NZ"])
def test_array_indices(index, format):
    torch = needs_torch()
    t, peer = npu.tensor(labels((3, 5, 4)), format).mT, torch.from_numpy(labels((3, 5, 4))).mT
    if isinstance(index, np.ndarray) and index.dtype != bool:
        index = index[:2]  # no element twice, since writes to it would race
    theirs = jax.tree.map(lambda i: torch.tensor(i) if isinstance(i, np.ndarray) else i, index)
    assert_same_bits(t[index], peer[theirs].numpy())
    assert t[index].is_contiguous()
    written = t.at[index].set(0.5)
    peer[theirs] = 0.5
    assert_matches(written, peer)
    assert written.format == t.format


class TracedIndices(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_read_and_add(self):
        x = labels((20, 18))
        t, rows = npu.tensor(x, "NZ"), jnp.array([3, 3, -1])
        assert_same_bits(self.variant(lambda t, i: t[i, 2:])(t, rows), x[[3, 3, -1], 2:])
        assert_same_bits(self.variant(lambda t, i: t[:, i])(t, jnp.int32(4)), x[:, 4])
        added = self.variant(lambda t, i: t.at[i].add(1))(t, rows)
        np.add.at(x, [3, 3, -1], 1)
        assert_same_bits(added.data, nz_by_formula(x, 16))


def test_traced_indices_of_any_width():
    t, read = npu.tensor(labels((300,))), jax.jit(lambda t, i: t[i])
    assert [read(t, i).item() for i in (np.int8(-1), np.uint8(200))] == [300, 201]
    assert np.isnan(read(t, np.uint32(2**32 - 1)).item())
    with jax.enable_x64():
        assert np.isnan(read(t, 2**32 + 1).item())
    assert npu.tensor([True, False]).at[[0, 1]].add(True).tolist() == [True, True]


def test_bad_indices():
    t = npu.tensor(labels((3, 4)))
    for index in (3, [0, 3], np.array([2**40]), (0, 0, 0), 1.5, np.ones(4, bool), ([0, 1], [0, 1, 2]), "a"):
        with pytest.raises(IndexError):
            t[index]
        with pytest.raises(IndexError):
            t.at[index].set(0)
    assert np.isnan(jax.jit(lambda i: t[i])(3)).all()
    with pytest.raises(IndexError, match="masked_select"):
        jax.jit(lambda t: t[t > 0])(t)
    with pytest.raises(ValueError, match="broadcast"):
        t.at[0].set([1, 2])
    with pytest.raises(ValueError, match="storage holds 12"):
        t.as_strided((3, 4), (4, 1), 1)
    with pytest.raises(TypeError, match="not subscriptable"):
        t.at[0][1]
    with pytest.raises(TypeError, match="immutable"):
        t[0] = 1


@pytest.mark.parametrize("name", [name for name in TYPES_32 if name not in ("bfloat16", "float8_e5m2")])
@pytest.mark.usual_compiler
def test_writes_keep_every_bit(name):
    x, new = random_bits((17, 7), name), random_bits((17, 4), name, seed=1)
    t = npu.tensor(x, "NZ").at[:, ::2].set(new).at[1:3].set(x[5:7])
    x[:, ::2], x[1:3] = new, x[5:7].copy()
    assert_same_bits(t.data, nz_by_formula(x, t.c0))
    assert_same_bits(t[[3, 1]], x[[3, 1]])


def test_padding_is_never_read_and_a_write_clears_it():
    x = labels((3, 5))
    clean = nz_by_formula(x, 16)
    t = npu.from_physical(np.where(clean == 0, np.float32(np.nan), clean), "NZ", x.shape)
    assert (t.sum(), t.mean()) == (120, 8)
    assert_same_bits(t.at[0, 0].set(1).data, clean)


def test_rows_share_one_program():
    t = npu.tensor(labels((100, 19)), "NZ")
    before = storage._read_box._cache_size()
    assert [float(np.asarray(row.to_array())[0]) for row in t] == list(range(1, 1900, 19))
    assert storage._read_box._cache_size() == before + 1
    assert_same_bits(t[70], labels((100, 19))[70])  # a small part, read on the host


@pytest.mark.slow
def test_more_than_two_to_the_31_elements():
    rows, columns = 2**16 + 16, 2**15
    t = npu.tensor(jax.jit(lambda: jnp.zeros((rows, columns), jnp.uint8).at[-1, -3].set(7))())
    expected = [0, 7, 0, 0]
    assert t[-1, -4:].to_array().tolist() == t.view(-1)[-4:].to_array().tolist() == expected
    assert t.T[-4:, -1].to_array().tolist() == expected
    assert t.at[-1, -1].set(9)[-1, -4:].to_array().tolist() == [0, 7, 0, 9]
    for refused in (lambda: t[[0, -1]], lambda: t.view(-1)[::7777777].to_array()):
        with pytest.raises(ValueError, match="32 bits"):
            refused()
    tiled = npu.format_cast(t, "NZ")
    assert tiled.locate((-1, -3)) == rows * columns - 3
    assert np.asarray(tiled.data)[-1, -1, -1, -4:].tolist() == tiled[-1, -4:].to_array().tolist() == expected
    del tiled
    flat = npu.tensor(t.view(-1))
    assert flat[-4:].to_array().tolist() == expected
    with pytest.raises(ValueError, match="32 bits"):
        flat.at[-1].set(1)
