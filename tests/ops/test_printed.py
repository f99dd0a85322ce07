"""The outputs that torch_npu's manual prints for known inputs. They came from cards."""

import numpy as np
import pytest

import jaxnpu as npu
from jaxnpu._src.base.dtypes import parse_dtype
from tests.ops.cases import flat
from tests.support import figures


@pytest.mark.parametrize("case", figures("printed"), ids=lambda case: case["operator"])
def test_printed_outputs(case):
    inputs = [(name, np.array(x["values"], parse_dtype(x["dtype"]))) for name, x in case["inputs"].items()]
    (_, first), *others = inputs
    results = flat(getattr(npu.ops, case["operator"])(first, **dict(others), **case["options"]))
    for ours, printed in zip(results, case["outputs"], strict=True):
        assert (ours.dtype, ours.shape) == (printed["dtype"], np.shape(printed["values"]))
        np.testing.assert_allclose(ours, printed["values"], rtol=0, atol=case["tolerance"])
