"""Every operator, through every check. `torch_device/on_device/test_fused.py` runs the same cases there."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnpu as npu
from tests.ops.cases import all_cases, as_parameters, assert_close, flat
from tests.support import assert_same_bits, needs_torch

CASES = all_cases()
every_case = pytest.mark.parametrize("case", as_parameters(CASES))


@pytest.fixture(autouse=True)
def x64_mode_of_the_case(request):
    case = request.getfixturevalue("case") if "case" in request.fixturenames else None
    with jax.enable_x64(case is not None and case.needs_x64):
        yield


def test_every_operator_has_a_quick_case():
    assert {case.function.__name__ for case in CASES if not case.is_slow} == set(npu.ops.__all__)


def assert_all_close(actual, expected, case):
    """For two ways to run one definition, which differ only in the order of sums and in `exp`."""
    for ours, theirs in zip(actual, expected, strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert ours.dtype == theirs.dtype or not theirs.ndim  # a Python int becomes an int32 under jit
        assert_close(ours, theirs, case.tolerance)


def is_float(x):
    return jnp.issubdtype(x.dtype, jnp.floating)


def as_float64_tensor(x):
    return needs_torch().tensor(x.astype(np.float64) if is_float(x) else x)


def by_reference(case, arrays):
    options = {name: value for name, value in case.arguments.items() if name != "chip"}
    return flat(case.reference(**options | arrays))


@every_case
def test_values_are_the_formulas_and_inputs_stay(case):
    before = copy.deepcopy(case.arrays)
    results = case.call()
    jax.tree.map(assert_same_bits, case.arrays, before)
    expected = by_reference(case, jax.tree.map(as_float64_tensor, case.arrays))
    assert any(each is not None for each in expected)
    for ours, theirs in zip(results, expected, strict=False):
        if theirs is not None:
            assert_close(ours, theirs, case.tolerance, case.codes_off_by)
        assert not any(np.shares_memory(ours, x) for x in jax.tree.leaves(case.arrays))


@every_case
def test_jit_vmap_and_tiles_give_numpys_results(case):
    def tiled(x):
        return npu.tensor(x, "NZ") if x.ndim > 1 else x

    @jax.jit
    def run(arrays, both):
        plain = {name: arrays[name] for name in case.never_tiled}
        on_tiles = npu.tree.to_arrays(case.call(**jax.tree.map(tiled, arrays) | plain))
        return case.call(**arrays), on_tiles, jax.vmap(lambda arrays: case.call(**arrays))(both)

    other = jax.tree.map(lambda x: np.roll(x, 1) if is_float(x) else x, case.arrays)
    other |= {name: case.arrays[name] for name in case.never_changed}
    jitted, on_tiles, mapped = run(case.arrays, jax.tree.map(lambda *xs: np.stack(xs), case.arrays, other))
    expected = case.call()
    assert_all_close(jitted, expected, case)
    assert_all_close(on_tiles, expected, case)
    assert_all_close([result[0] for result in mapped], expected, case)
    assert_all_close([result[1] for result in mapped], case.call(**other), case)


@every_case
def test_any_one_argument_may_be_traced_beside_numpys(case):
    expected = [np.shape(result) for result in case.call()]
    for name, value in case.arrays.items():
        results = jax.eval_shape(lambda value, name=name: case.call(**{name: value}), value)
        assert [result.shape for result in results] == expected, name


@pytest.mark.parametrize("case", as_parameters([case for case in CASES if case.gradients]))
def test_gradients_are_those_of_float64(case):
    tensors = jax.tree.map(as_float64_tensor, case.arrays)
    wanted = {name: jax.tree.map(lambda t: t.requires_grad_(), tensors[name]) for name in case.gradients}
    weights = {}  # of each result in the loss, exact in every type
    loss = 0
    for place, result in enumerate(by_reference(case, tensors)):
        if result is not None and result.requires_grad:
            is_written = result.isfinite()
            weights[place] = np.random.default_rng(place).integers(-2, 3, result.shape) * is_written.numpy()
            loss += (result.where(is_written, 0) * as_float64_tensor(weights[place])).sum()
    loss.backward()

    def our_loss(wanted):
        results = case.call(**wanted)
        parts = (jnp.where(weights[place] != 0, results[place], 0) * weights[place] for place in weights)
        return sum(part.astype(np.float32).sum() for part in parts)

    gradients = jax.jit(jax.grad(our_loss))({name: case.arguments[name] for name in case.gradients})
    for ours, theirs in zip(jax.tree.leaves(gradients), jax.tree.leaves(wanted), strict=True):
        assert theirs.grad.any()
        assert_close(ours, theirs.grad, case.tolerance)
