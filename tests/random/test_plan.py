import itertools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxnpu as npu
from jaxnpu.random import Philox, slice_plan
from jaxnpu.testing import shapes
from tests.support import figures


def table(plan, lanes=4):
    pairs = zip(plan, plan.launch("Ascend950", lanes=lanes), strict=True)
    return [{"offset": block.offset, "numel": block.numel, **launch._asdict()} for block, launch in pairs]


def advance(case, device):
    """The offset after a draw of no element of the tensor."""
    bounds = (0, 2**30 if case.get("unroll") == 2 else 2)
    window = (slice(0),) if case["shape"] else None
    with jax.enable_x64():
        draw = Philox(0, device=device).randint
        dtype = f"int{8 * case['itemsize']}"
        return draw(case["shape"], *bounds, dtype, strides=case.get("strides"), window=window)[1].offset


@pytest.mark.parametrize("case", figures("plans"), ids=lambda case: case["name"])
def test_upstream_plans(case):
    dtype, lanes = f"int{8 * case['itemsize']}", case["unroll"]
    plan = slice_plan(case["shape"], dtype)
    if case["cann_status"] == "ok":
        assert table(plan, lanes) == case["blocks"]
        before_the_fix = table(slice_plan(case["shape"], dtype, coalesce=False), lanes)
        expected = case.get("blocks_without_coalescing", case["blocks"])
        assert before_the_fix == expected
    elif case["cann_status"] == "truncated":
        assert table(plan, lanes)[:8] == case["blocks"]
        assert [[block.offset, block.numel] for block in plan] == case["torch_blocks"]
    assert sum(block.numel for block in plan) == case["numel"]
    assert advance(case, "Ascend950") == case["torch_npu_advance"]
    assert advance(case, "H20") == case["cuda_advance_78sm"]


@pytest.mark.parametrize("case", figures("plans", "strided"), ids=lambda case: case["name"])
def test_strided_plans(case):
    dtype = f"int{8 * case['itemsize']}"
    plan = slice_plan(case["shape"], dtype, strides=case["strides"])
    blocks = [
        {"offset": b.offset, "numel": b.numel, "shape": [*b.shape], "strides": [*b.strides]} for b in plan
    ]
    assert blocks == case["torch_blocks"]
    assert table(slice_plan(case["shape"], dtype)) == case["cann_blocks"]
    assert advance(case, "Ascend950") == case["torch_npu_advance"]
    assert advance(case, "H20") == case["cuda_advance_78sm"]


def test_ops_math_3965_three_rows_split_in_two():
    assert [block.numel for block in slice_plan((3, 2**28), "float32")] == [402_653_184] * 2


@settings(max_examples=100)
@given(shapes(max_size=600), st.integers(1, 300), st.booleans(), st.data())
def test_blocks_cover_every_element_once(shape, max_bytes, coalesce, data):
    gaps = np.zeros([2 * n for n in shape], np.int8)[(..., *[slice(None, None, 2)] * len(shape))]
    x = data.draw(st.sampled_from([gaps, gaps.copy()])).transpose(
        data.draw(st.permutations(range(len(shape))))
    )

    def places(shape, strides, offset):
        return [offset + int(np.dot(index, strides)) for index in itertools.product(*map(range, shape))]

    plan = slice_plan(x.shape, "float16", strides=x.strides, coalesce=coalesce, max_bytes=max_bytes)
    blocks = [places(block.shape, block.strides, block.offset) for block in plan]
    assert sorted(itertools.chain(*blocks)) == sorted(places(x.shape, x.strides, 0))
    assert all(1 + 2 * (max(block) - min(block)) <= max_bytes for block in blocks if block)


def test_refusals():
    for options, message in [
        ({"max_bytes": 0}, "max_bytes"),
        ({"max_bytes": 2**31}, "max_bytes"),
        ({"strides": (1,)}, "strides"),
    ]:
        with pytest.raises(ValueError, match=message):
            slice_plan((4, 4), "float32", **options)
    with pytest.raises(ValueError, match="blocks"):
        npu.random.slice_plan((2**40,), "float32", max_bytes=64)
