import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample

import jaxnpu as npu
from jaxnpu import testing
from tests.support import labels, nz_by_formula

THOROUGH = settings(max_examples=400)


def test_shapes_reach_the_awkward_sizes_and_shrink():
    for size in (0, 1, 15, 16, 17):
        assert find(testing.shapes(), lambda shape, size=size: size in shape, settings=THOROUGH) == (size,)


@given(testing.shapes(min_rank=2, max_rank=3, max_size=40, allow_empty=False))
def test_shapes_keep_their_bounds(shape):
    assert len(shape) in (2, 3)
    assert 0 < np.prod(shape) <= 40


@given(testing.formats().flatmap(lambda f: testing.tensors(dtype="bfloat16", format=f).map(lambda t: (f, t))))
def test_tensors_have_the_format_that_was_asked(pair):
    assert (pair[1].format, pair[1].dtype) == (pair[0], jnp.bfloat16)


def test_views_find_a_function_that_forgets_the_offset():
    base = npu.tensor(labels((4, 5)))
    found = find(testing.views(base), lambda t: not np.array_equal(t, t.as_strided(t.shape, t.strides, 0)))
    assert found.offset > 0


def test_failures_carry_the_diagnosis():
    x = labels((16, 32))
    for check in (testing.assert_tensors_equal, testing.assert_tensors_close):
        check({"w": npu.tensor(x, "NZ")}, {"w": x})
        with pytest.raises(AssertionError, match=r"at \['w'\](?s:.*)FRACTAL_NZ with C0 = 8, read as ND"):
            check({"w": nz_by_formula(x, 8).reshape(x.shape)}, {"w": x})
        with pytest.raises(AssertionError, match="trees differ"):
            check({"w": x}, {"v": x})
    with pytest.raises(AssertionError, match="dtype"):
        testing.assert_tensors_equal(npu.tensor(x, dtype="int32"), x)
    with pytest.raises(AssertionError, match="format is"):
        testing.assert_tensors_equal(npu.tensor(x, "NZ"), npu.tensor(x), check_layout=True)


@pytest.mark.parametrize(
    ("function", "case"),
    [
        (lambda t: t.data.sum(), "dirty padding"),
        (lambda t: t.base.view(t.shape), "column-major"),
        (lambda t: t.view(-1), "raises when input .0. is column-major"),
        (lambda t: t.as_strided(t.shape, t.strides, 0), "gaps and an offset"),
    ],
)
def test_layout_invariance_catches(function, case):
    with pytest.raises(AssertionError, match=case):
        testing.assert_layout_invariant(function, labels((3, 5)))


def test_keys_and_lists():
    key = jax.random.key(0)
    testing.assert_layout_invariant(
        lambda key, t: (key, t + jax.random.normal(key, t.shape)), key, jnp.ones(2)
    )
    testing.assert_tensors_equal(npu.tensor([0.1, 0.2]), [0.1, 0.2])
    for actual, expected in [(key, jax.random.key(1)), (npu.tensor([1]), [1.5]), (None, jnp.ones(2))]:
        with pytest.raises(AssertionError):
            testing.assert_tensors_equal(actual, expected)


def test_the_packages_own_operators_are_layout_invariant():
    def pipeline(x, inputs, axis):
        return npu.stack([x + inputs["y"], npu.clone(x)], axis), npu.masked_select(x, x > 3)

    testing.assert_layout_invariant(pipeline, labels((1, 3, 2, 2)), {"y": labels((1, 1, 1, 2))}, 1)


def test_tensors_find_code_that_reads_padding():
    def reads_padding(t):
        return not np.isclose(np.asarray(t.data).sum(), np.asarray(t).sum(), atol=1e-3)

    assert find(testing.tensors((5, 20), format="NZ"), reads_padding).shape == (5, 20)
    assert reads_padding(find(testing.tensors((5, 20), format="NZ", padding="dirty"), lambda t: True))
    with pytest.raises(NoSuchExample):
        find(
            testing.tensors((5, 20), format="NZ", padding="zero"),
            reads_padding,
            settings=settings(max_examples=20),
        )


@given(
    testing.tensors(dtype="int8", elements=st.integers(3, 5)), testing.tensors(dtype="bfloat16", elements=7)
)
def test_chosen_elements(some, sevens):
    assert set(np.ravel(some).tolist()) <= {3, 4, 5}
    assert (np.asarray(sevens) == 7).all()


def test_packed_sequences_reach_spare_rows_tensors_and_empty_sequences():
    for is_awkward in (
        lambda p: (
            p.layout == "compact" and p.capacity > np.sum(p.batch_sizes.tolist()) and np.isnan(p.data).any()
        ),
        lambda p: getattr(p.data, "format", None) == npu.Format.FRACTAL_NZ,
        lambda p: p.batch_sizes.tolist()[0] < len(p.sorted_indices),
    ):
        assert is_awkward(find(testing.packed_sequences(min_length=0), is_awkward, settings=THOROUGH))


def test_packed_batches_are_compared_by_their_tokens():
    x, pack = labels((3, 2, 2)), npu.rnn.pack_padded_sequence
    other = x.copy()
    other[1:, 0] = np.nan
    testing.assert_tensors_equal(pack(x, [1, 3], layout="npu"), pack(other, [1, 3], layout="npu"))
    testing.assert_tensors_close(pack(x, [1, 3], capacity=9), pack(other, [1, 3], layout="npu"))
    for expected, options, message in [
        (pack(x, [3, 1]), {}, r"lengths are \[1, 3\], not \[3, 1\]"),
        (pack(x + 1, [1, 3]), {}, "mismatches: 8 of 8"),
        (pack(x, [1, 3], layout="npu"), {"check_layout": True}, "layout is compact, not npu"),
    ]:
        with pytest.raises(AssertionError, match=message):
            testing.assert_tensors_equal(pack(x, [1, 3]), expected, **options)


def test_layout_invariance_of_packed_batches_lengths_and_generators():
    x, lengths, params = labels((3, 2, 2)), np.array([1, 3]), npu.rnn.init_lstm(jax.random.key(0), 2, 2)
    packed = npu.rnn.pack_padded_sequence(x, lengths, layout="npu")
    testing.assert_layout_invariant(lambda p: npu.rnn.lstm(params, p), packed)
    testing.assert_layout_invariant(
        lambda n, gen: (npu.rnn.pack_padded_sequence(x, n), gen.seed), lengths, npu.random.Philox(1)
    )
    with pytest.raises(AssertionError, match="dirty spare rows"):
        testing.assert_layout_invariant(lambda p: p.data.sum(), packed)


def test_a_layout_includes_the_views_strides_and_offset():
    t = npu.ones((2, 2))
    for actual, expected, message in [(t[1], t[0], "offset is 2, not 0"), (t.T, t, r"strides is \(1, 2\)")]:
        testing.assert_tensors_equal(actual, expected)
        with pytest.raises(AssertionError, match=message):
            testing.assert_tensors_equal(actual, expected, check_layout=True)


def test_a_lost_layout_and_tolerances():
    t = npu.ones((5, 20), format="NZ")
    with pytest.raises(AssertionError, match="format is ND, not FRACTAL_NZ"):
        testing.assert_tensors_equal(jnp.maximum(t, 0), t, check_layout=True)
    testing.assert_layout_invariant(lambda t: t.sum() + t.offset / 100, t, atol=0.02)
    with pytest.raises(AssertionError, match="an offset"):
        testing.assert_layout_invariant(lambda t: t.sum() + t.offset / 100, t, atol=0.005)


@pytest.mark.parametrize(
    "failing",
    [
        lambda **options: testing.assert_tensors_equal(np.ones(2), np.zeros(2), **options),
        lambda **options: testing.assert_tensors_close(np.ones(2), np.zeros(2), **options),
        lambda **options: testing.assert_layout_invariant(lambda t: t.offset, jnp.ones(2), **options),
        lambda **options: testing.assert_kernel_matches(np.negative, np.abs, np.ones(2), **options),
    ],
)
def test_the_assertions_are_chexs(failing):
    with pytest.raises(KeyError, match=r"\[Chex\](?s:.*)\[layer 3\]"):
        failing(custom_message="layer {}", custom_message_format_vars=[3], exception_type=KeyError)
    with pytest.raises(TypeError, match="'message'"):
        failing(message="")
    chex.disable_asserts()
    try:
        failing()
    finally:
        chex.enable_asserts()
