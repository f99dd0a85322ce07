"""What every operator does with its arguments."""

import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxnpu as npu
from tests.ops.cases import normal
from tests.support import assert_same_bits, needs_torch

X = normal(3, 8)


def test_results_are_in_the_callers_library():
    torch = needs_torch()
    expected = npu.ops.swiglu(X)
    assert type(expected) is np.ndarray
    assert isinstance(npu.ops.swiglu(npu.tensor(X, "NZ")), jax.Array)
    assert torch.equal(npu.ops.swiglu(npu.tensor(X).to_torch()), npu.tensor(expected).to_torch())


def test_lists_are_float32():
    assert_same_bits(npu.ops.fast_gelu([1.0, 2.0]), npu.ops.fast_gelu(np.float32([1, 2])))


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["NumPy", "jit"])
def test_float64_is_never_narrowed_in_silence(wrap):
    with pytest.raises(TypeError, match="gamma must be bfloat16 or float32, got float64"):
        wrap(lambda x: npu.ops.rms_norm(x, np.ones(8)))(X)


def test_known_values_are_checked_under_jit_too():
    with pytest.raises(ValueError, match="cannot be negative"):
        jax.jit(lambda x: npu.ops.clipped_swiglu(x, group_index=np.array([-1])))(X)


def test_numpy_arrays_need_no_jax():
    code = "import sys, jaxnpu as npu; npu.ops.rms_norm([1.0], [1.0]); assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
