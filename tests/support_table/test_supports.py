"""`npu.supports` and its command. The verdicts were read in upstream's source, and are model-labelled."""

import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest

import jaxnpu as npu
from jaxnpu._src.support import table
from tests.support import needs_torch, run

READ = """
    910B    passes   mm:bfloat16 softmax:float64 mean:bfloat16 cumsum:bool max.dim:int64 cat:complex64
    910B    passes   conv2d:bfloat16 lstm:float16 scaled_dot_product_attention:float16 npu_rms_norm:float32
    910B    passes   embedding:float32 _foreach_addcdiv_.ScalarList:float32 index_put_:int64 masked_fill:bool
    910B    refused  mm:int64 matmul:float64 linear:int32 max.dim:int32 tril:complex64 layer_norm:float64
    910B    refused  conv2d:float64 cat:complex128 abs_:complex64 scaled_dot_product_attention:float64
    910B    cpu      lgamma:float32 scatter_reduce:float16
    910B    unknown  conv2d:complex64 lstm:bfloat16 lstm_cell:float32 einsum:float32 scatter_reduce:float32
    910B    unknown  _pad_packed_sequence:float32
    910_93  refused  max.dim:int32 mm:float64
    950     passes   floor_:int32 repeat_interleave:int16 max.dim:int32 kthvalue:bfloat16
    950     refused  nansum:int32 trunc:float64 lstm_cell:float32 npu_transpose:float16
    950     cpu      fmax:float32 scatter_reduce:float32
    950     unknown  lstm:float32
    310P    passes   mul_:int64 cumsum:int32 soft_margin_loss:float16 kthvalue:float32 mean:float16
    310P    refused  add:bfloat16 softmax:bfloat16 max.dim:int32 mm:bfloat16
    310P    refused  conv2d:bfloat16 npu_dtype_cast:bfloat16
    310P    cpu      mode:float32
    310P    unknown  conv2d:float64
    310B    unknown  mm:int64 add:float32
    910A    cpu      mode:float32
"""
# Users published these errors from cards.
PUBLISHED = "repeat_interleave:float64 expm1:float64 gather:complex64 cumprod:bool index_add:complex64"
CASES = [
    (chip, *call.split(":"), verdict)
    for chip, verdict, *calls in map(str.split, f"{READ} 910B refused {PUBLISHED}".strip().splitlines())
    for call in calls
]


@pytest.mark.parametrize(("chip", "operator", "dtype", "verdict"), CASES)
def test_verdicts(chip, operator, dtype, verdict):
    assert npu.supports(operator, dtype, chip=chip).verdict == verdict


@pytest.mark.parametrize(
    ("operator", "dtype", "chip", "format", "verdict"),
    [
        ("mm", "float16", "950", "NZ", "passes"),
        ("linear", "bfloat16", "910B", 29, "passes"),
        ("mm", "float32", "950", "NZ", "refused"),
        ("mm", "float32", "910B", "NZ", "unknown"),
        ("mm", "float16", "910B", "FRACTAL_Z", "unknown"),
        ("add", "float16", "950", "NC1HWC0", "refused"),
        ("add", "float16", "950", "NCHW", "passes"),
        ("clone", "float16", "950", "NZ", "refused"),
        ("scaled_dot_product_attention", "float16", "910B", "NZ", "refused"),
    ],
)
def test_formats(operator, dtype, chip, format, verdict):
    assert npu.supports(operator, dtype, chip=chip, format=format).verdict == verdict


@pytest.mark.parametrize("operator", ["add", "relu", "softmax", "cat", "clone"])
def test_at_most_eight_axes(operator):
    assert [npu.supports(operator, "float32", rank=rank).verdict for rank in (0, 8, 9)] == [
        "passes",
        "passes",
        "refused",
    ]


def test_matmul_takes_only_six_axes():
    assert [npu.supports("matmul", "float16", rank=rank).verdict for rank in (6, 7)] == ["passes", "refused"]


def test_more_axes_are_unknown_where_no_limit_was_seen():
    assert npu.supports("linear", "float32", rank=9).verdict == "unknown"


def test_a_convolution_is_known_only_while_internal_formats_are_off():
    for name in ("910B", "310P"):
        chips = [npu.Chip(name, allow_internal_format=allowed) for allowed in (False, True)]
        assert [npu.supports("conv2d", "int32", chip=chip).verdict for chip in chips] == [
            "refused",
            "unknown",
        ]


@pytest.mark.parametrize(
    ("name", "overload"),
    [
        ("aten::mm", "mm"),
        ("torch.ops.aten.mm.default", "mm"),
        ("torch_npu.npu_rms_norm", "npu_rms_norm"),
        ("add", "add.Tensor"),
        ("pow", "pow.Tensor_Tensor"),
        ("where", "where.self"),
        ("scatter_", "scatter_.src"),
        ("max", "max"),
        ("_foreach_add", "_foreach_add.List"),
    ],
)
def test_names(name, overload):
    assert f" checks of {overload} on " in npu.supports(name, "float32").reason


def test_any_spelling_of_a_type_or_a_chip():
    answers = {npu.supports("mm", dtype, chip="Ascend910B3") for dtype in ("fp16", np.float16, jnp.float16)}
    assert answers == {npu.supports("mm", "float16")}


@pytest.mark.parametrize(
    ("operator", "options", "error", "message"),
    [
        ("layernorm", {}, ValueError, "nearest are layer_norm"),
        ("max.axis", {}, ValueError, "nearest are max, max.dim"),
        ("", {}, ValueError, "such as mm"),
        (len, {}, TypeError, "must be a name"),
        ("mm", {"chip": "H100"}, ValueError, "unknown chip"),
        ("mm", {"format": "NX"}, ValueError, "unknown format"),
        ("mm", {"rank": -1}, ValueError, "0 or more"),
        ("mm", {"rank": 2.0}, TypeError, "number of axes"),
    ],
)
def test_bad_input(operator, options, error, message):
    with pytest.raises(error, match=message):
        npu.supports(operator, "float32", **options)


def test_every_answer_but_unknown_has_a_source():
    for overload in table.overloads():
        for dtype in ("int32", "float32"):
            answer = npu.supports(overload, dtype)
            assert answer.source or answer.verdict == "unknown", overload


def test_facts_are_well_formed():
    verdicts = {"passes", "refused", "cpu", "unknown"}
    keys = {"overloads", "source", "chips", "otherwise", "tiled", "most_axes", "data", "through"}
    for overload, facts in table.facts().items():
        assert overload in table.overloads()
        for fact in facts:
            assert set(fact) <= keys | verdicts | {"allocates", "prefers_legacy"}
            assert fact.get("through") in table.overloads() or fact["otherwise"] in verdicts
            assert {name for key in verdicts for name in fact.get(key, "").split()} <= set(table.TYPES)
            assert set(fact.get("chips", "").split()) <= set(table.COVERED_CHIPS)


def test_the_command_gives_reasons_for_one_chip():
    lines = run("supports nansum --chip Ascend950").splitlines()
    assert lines[0].split() == ["nansum", "950"]
    assert "int32       refused  nansum does not take int32 on the 950 with CANN 9.1.0" in lines
    assert "float32     passes" in lines


def test_the_command_gives_the_reason_that_all_chips_share():
    assert "note: torch_npu has no kernel for mode" in run("supports mode")


def test_the_command_names_the_nearest_operators():
    assert "matmul" in run("supports matmull", status=2)


def test_asking_imports_neither_jax_nor_pytorch():
    code = """
import sys, jaxnpu
assert not [name for name in sys.modules if "support" in name and "jaxnpu" in name]
jaxnpu.supports("mm", "bfloat16")
assert not {"jax", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_each_composite_reaches_the_kernel_that_its_fact_names():
    torch = needs_torch()
    functional = torch.nn.functional
    x = torch.ones(2, 2)
    calls = {
        "linear": lambda: functional.linear(x, x),
        "conv2d": lambda: functional.conv2d(x[None], x[None, None]),
        "conv_transpose1d": lambda: functional.conv_transpose1d(x, x[:, None]),
        "max_pool2d": lambda: functional.max_pool2d(x[None].requires_grad_(), 2),
        "log_softmax.int": lambda: x.log_softmax(0),
        "layer_norm": lambda: functional.layer_norm(x, [2]),
        "batch_norm": lambda: functional.batch_norm(x, None, None, training=True),
        "group_norm": lambda: functional.group_norm(x, 1),
        "nll_loss": lambda: functional.nll_loss(x, torch.tensor([0, 1])),
        "concat": lambda: torch.concat([x, x]),
        "masked_fill.Scalar": lambda: x.masked_fill(x > 0, 2),
        "rnn_tanh_cell": lambda: torch.rnn_tanh_cell(x, x, x, x),
    }
    for overload, call in calls.items():
        with torch.autograd.profiler.profile() as profile:
            call()
        reached, _, _ = table.row_of(overload).through.overload.partition(".")
        assert f"aten::{reached}" in {event.name for event in profile.function_events}, overload
