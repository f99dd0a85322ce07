import itertools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxnpu as npu
from jaxnpu import rnn
from tests.support import assert_same_bits, labels, needs_torch

X = labels((7, 3, 2))


@settings(max_examples=12)
@given(st.lists(st.integers(1, 7), min_size=1, max_size=5), st.booleans())
def test_packing_is_pytorchs(lengths, batch_first):
    torch, x = needs_torch(), labels((len(lengths), 7, 2) if batch_first else (7, len(lengths), 2))
    order = np.argsort(-np.array(lengths), kind="stable")
    ordered = torch.tensor(x.take(order, 0 if batch_first else 1))
    theirs = torch.nn.utils.rnn.pack_padded_sequence(ordered, np.take(lengths, order), batch_first)
    padded = torch.nn.utils.rnn.pad_packed_sequence(theirs, batch_first, -1, 9)[0].numpy()
    for layout in ("compact", "npu"):
        ours = rnn.pack_padded_sequence(x, lengths, batch_first=batch_first, layout=layout)
        assert (ours.batch_sizes.tolist(), ours.sorted_indices.tolist()) == (
            theirs.batch_sizes.tolist(),
            [*order],
        )
        assert_same_bits(np.asarray(ours.data)[ours.mask], theirs.data)
        back, back_lengths = rnn.pad_packed_sequence(
            ours, batch_first=batch_first, padding_value=-1, total_length=9
        )
        assert_same_bits(np.take(np.asarray(back), order, 0 if batch_first else 1), padded)
        assert back_lengths.tolist() == lengths


def test_the_npu_layout_keeps_its_padding():
    packed = rnn.pack_padded_sequence(npu.tensor(X, "NZ"), [6, 5, 3], layout="npu")
    assert isinstance(packed.data, npu.NpuTensor)
    assert_same_bits(packed.data, X[:6].reshape(18, 2))
    assert (packed.batch_sizes.tolist(), packed.capacity) == ([3, 3, 3, 2, 2, 1], 14)
    compact = packed.to_layout("compact")
    assert_same_bits(compact.data, X[:6].reshape(18, 2)[packed.mask])
    assert_same_bits(compact.to_layout("npu").data, X[:6].reshape(18, 2) * np.asarray(packed.mask)[:, None])


def test_shapes_with_a_capacity_or_traced_lengths():
    packed = rnn.pack_padded_sequence(X, [1, 2, 1], capacity=9)
    assert (packed.data.shape, packed.batch_sizes.tolist()) == ((9, 2), [3, 1, 0, 0, 0, 0, 0])
    assert not packed.data[4:].any()
    assert rnn.pad_packed_sequence(packed, total_length=2)[0].shape == (2, 3, 2)
    assert jax.jit(rnn.pack_padded_sequence)(X, np.array([1, 2, 1])).data.shape == (21, 2)  # pytorch 112044


def test_capacities_are_the_best_possible():
    totals = np.random.default_rng(0).integers(5, 60, 14)

    def rows(capacities):
        return sum(min(c for c in capacities if c >= total) for total in totals)

    best = min(rows((*others, totals.max())) for others in itertools.combinations(totals, 2))
    assert rows(rnn.choose_capacities(totals, 3)) == best
    assert rnn.choose_capacities([[3, 4], [9, 9, 3]], 5, steps=10) == (10, 30)
    assert rnn.choose_capacities(range(1, 5001), 2)[-1] == 5000


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: rnn.pack_padded_sequence(X, [1, -1, 2]), "from 0 to the 7"),
        (lambda: rnn.pack_padded_sequence(X, np.array([1, 2**32 + 1, 2])), "from 0 to the 7"),
        (lambda: rnn.pack_padded_sequence(X, [1, 2]), "2 entries"),
        (lambda: rnn.pack_padded_sequence(X, [1.0, 2, 3]), "integers"),
        (lambda: rnn.pack_padded_sequence(X[:, :0], []), "empty"),
        (lambda: rnn.pack_padded_sequence(X, [1, 2, 3], capacity=5), "capacity=5"),
        (lambda: rnn.pack_padded_sequence(X, [1, 2, 3], layout="cpu"), "'compact' or 'npu'"),
        (lambda: rnn.pack_sequence([]), "empty"),
        (lambda: rnn.pack_sequence([X[0], X[0, :, :1]]), r"sequences\[1\]"),
        (lambda: rnn.pad_packed_sequence(rnn.pack_sequence([X[0]]), total_length=2), "at least 3"),
        (lambda: rnn.PackedSequence(X[0], [1, 2]), "never rise"),
        (lambda: rnn.PackedSequence(X[0], [2, 1], [0, 0]), "permutation"),
        (lambda: rnn.PackedSequence(X[:2].reshape(6, 2), [3, 1]), "layout='npu'"),
        (lambda: rnn.PackedSequence(X[0], [3], [0, 1, 2], [7, 7, 7]), "must undo"),
        (lambda: rnn.pack_sequence([[1, 2, 3]], steps=2), "from 0 to the 2"),
        (lambda: rnn.pack_sequence([[1], [2]], batch_size=1), "over batch_size=1"),
        (lambda: rnn.pack_sequence([[1, 2, 3]], capacity=2), "over capacity=2"),
        (lambda: rnn.pack_sequence([np.array([2**31])]), "do not fit int32"),
        (lambda: rnn.pack_sequence([[1, 2]]).replace(data=X), "2 rows"),
        (lambda: jax.jit(rnn.unpack_sequence)(rnn.pack_sequence([[1]])), "traced"),
        (lambda: rnn.choose_capacities([]), "empty"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()
