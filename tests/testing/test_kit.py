import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import find, given, settings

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

    testing.assert_layout_invariant(pipeline, labels((1, 3, 2, 2)), {"y": labels((2,))}, 1)
