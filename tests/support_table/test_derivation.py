"""The script that derives the table, on a small upstream of our own."""

import shutil

import pytest

pytest.importorskip("tree_sitter_cpp")
pytest.importorskip("torchgen")
pytestmark = pytest.mark.skipif(not shutil.which("cpp"), reason="needs a C preprocessor")

from torchgen.model import FunctionSchema  # noqa: E402

from jaxnpu._src.support.table import TYPES  # noqa: E402
from tools.support_table.implementations import implementations  # noqa: E402
from tools.support_table.machine import Machine  # noqa: E402
from tools.support_table.registry import Kernel  # noqa: E402
from tools.support_table.sources import Sources  # noqa: E402
from tools.support_table.verdicts import cell  # noqa: E402

ENTRANCE = "ops-math/math/toy/op_api/aclnn_toy.cpp"
FIXED = {
    "pytorch/torch_npu/csrc/core/npu/NpuVariables.h": """
        enum class SocVersion { Ascend310P3 = 5, Ascend910B1 = 10, Ascend910_9391, Ascend950 };""",
    "ops-nn/tests/ut/op_api/stub/opdev/platform.h": """
        enum class SocVersion { ASCEND910B, ASCEND910_93, ASCEND950, ASCEND310P };""",
    "ops-math/common/lists.h": """
        const std::initializer_list<DataType> NARROW = {DataType::DT_FLOAT16};
        const std::initializer_list<DataType> WIDE{DT_FLOAT16, op::DataType::DT_FLOAT};
        static bool IsNarrow(const aclTensor* x) { return CheckType(x->GetDataType(), NARROW); }
        static void Choose(bool& flag) { flag = true; }""",
}
LAUNCH = "EXEC_NPU_CMD(aclnnToy, self, n);"
CHECK = "OP_CHECK_DTYPE_NOT_SUPPORT(x, NARROW, return ACLNN_ERR_PARAM_INVALID);"
FAIL = "OP_LOGE(1); return ACLNN_ERR_PARAM_INVALID;"


def derive(checks=CHECK, plugin=LAUNCH, chip="910B", recipe=None):
    """Gives the cell and the sources of toy(self, n), from the bodies of its two functions."""
    texts = FIXED | {
        ENTRANCE: f"""#include "common/lists.h"
            aclnnStatus aclnnToyGetWorkspaceSize(const aclTensor* x, int n, uint64_t* size, void** run) {{
            {checks}
            return ACLNN_SUCCESS; }}""",
        "op-plugin/op_plugin/ops/opapi/Toy.cpp": f"""namespace op_api {{
            at::Tensor toy(const at::Tensor& self, const at::Scalar& n) {{ TORCH_CHECK(false); }}
            at::Tensor toy(const at::Tensor& self, int64_t n) {{
            {plugin}
            return self; }} }}""",
    }
    sources = Sources(texts, "9.1.0")
    schema = FunctionSchema.parse("toy(Tensor self, int n) -> Tensor")
    kernel = Kernel(schema, False, has_aclnn=True, has_legacy=True, takes_tiles=False, recipe=recipe)
    return cell(Machine(sources, chip), kernel, implementations(kernel, sources))


def letters(otherwise, **named):
    return "".join(named.get(dtype, otherwise) for dtype in TYPES)


HALF = letters("n", float16="y")
HALF_AND_SINGLE = letters("n", float16="y", float32="y")


def test_a_list_gives_its_types_and_its_file():
    assert derive() == (HALF, {ENTRANCE})


@pytest.mark.parametrize(
    "checks",
    [
        "CHECK_RET(IsNarrow(x), ACLNN_ERR_PARAM_INVALID);",
        f"if (n < 0) {{ {FAIL} }} {CHECK}",
        f"auto status = Other(n); if (status != ACLNN_SUCCESS) return status; {CHECK}",
        f"auto status = Other(n); CHECK_RET(status == ACLNN_SUCCESS, status); {CHECK}",
        f"if (x->IsEmpty()) return ACLNN_SUCCESS; {CHECK}",
        f"for (int i = 0; i < 2; i++) {{ {CHECK} }}",
        f"if (std::find(NARROW.begin(), NARROW.end(), x->GetDataType()) == NARROW.end()) {{ {FAIL} }}",
        f"switch (x->GetDataType()) {{ case DT_FLOAT16: break; default: {FAIL} }}",
        f"bool skip = false; {{ bool skip = true; }} if (!skip) {{ {CHECK} }}",
        f"bool check = false; Choose(check); if (check) {{ {CHECK} }}",
    ],
)
def test_a_type_is_refused_if_every_path_fails(checks):
    assert derive(checks)[0] == HALF


@pytest.mark.parametrize(
    "escape",
    [
        "if (n == 0) return ACLNN_SUCCESS;",
        "if (n == 0) return Other(x);",
        "for (int i = 0; i < n; i++) { if (i == 3) return ACLNN_SUCCESS; }",
        "bool skip = false; Other(skip); if (skip) return ACLNN_SUCCESS;",
        "bool skip = false; Other(&skip); if (skip) return ACLNN_SUCCESS;",
        "bool skip = false; std::tie(skip, n) = Other(); if (skip) return ACLNN_SUCCESS;",
        "bool skip = false; auto f = [&] { skip = true; }; Other(f); if (skip) return ACLNN_SUCCESS;",
        "bool skip = false; while (Other()) { if (skip) return ACLNN_SUCCESS; skip = true; }",
        "bool skip = false; switch (n) { case 1: skip = true; case 2: if (skip) return ACLNN_SUCCESS; }",
        "if (n) x = l0op::Cast(x, DT_FLOAT16, run);",
        "Alias(x); x->SetDataType(DT_FLOAT16);",
        "A_MACRO_THAT_MAY_RETURN(n);",
        "UNPARSED(n, return ACLNN_SUCCESS);",
        "try { return Other(); } catch (...) {}",
    ],
)
def test_a_path_that_may_escape_the_check_prevents_a_refusal(escape):
    assert "n" not in derive(escape + CHECK)[0]


def test_a_type_passes_only_if_a_check_was_seen_and_holds_on_every_path():
    assert derive("Other(x);")[0] == letters("?")
    assert derive(plugin="EXEC_NPU_CMD(aclnnNotPublic, self, n);")[0] == letters("?")
    wrapped = "TORCH_CHECK(self.scalar_type() == at::kByte); EXEC_NPU_CMD(aclnnToy, Wrap(self), n);"
    assert derive(plugin=wrapped)[0] == letters("n", uint8="?")
    both = f"{CHECK.replace('NARROW', 'WIDE')} if (n) {{ {CHECK} }}"
    assert derive(both)[0] == letters("n", float16="y", float32="?")


@pytest.mark.parametrize(
    ("choice", "wide"),
    [
        ("Platform().GetCurNpuArch() == NpuArch::DAV_2201 ? WIDE : NARROW", {"910B", "910_93"}),
        ("Platform().GetSocVersion() >= SocVersion::ASCEND950 ? WIDE : NARROW", {"950", "310P"}),
    ],
)
@pytest.mark.parametrize("chip", ["910B", "910_93", "950", "310P"])
def test_the_chip_chooses_the_list(choice, wide, chip):
    checks = f"const auto& types = {choice}; {CHECK.replace('NARROW', 'types')}"
    assert derive(checks, chip=chip)[0] == (HALF_AND_SINGLE if chip in wide else HALF)


def test_the_limit_on_axes_is_found_only_if_it_is_eight_or_less():
    limit = "OP_CHECK_MAX_DIM(x, {}, return ACLNN_ERR_PARAM_INVALID);"
    assert derive(CHECK + limit.format(8))[0] == HALF + "8"
    assert derive(CHECK + limit.format(9))[0] == HALF


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("if (self.scalar_type() == at::kDouble) return at::toy(self.cpu(), n);", {"float64": "c"}),
        ("if (self.scalar_type() == at::ScalarType::Int) return acl_op::toy(self, n);", {"int32": "l"}),
        ("if (n && self.scalar_type() == at::kDouble) return at::toy(self.cpu(), n);", {"float64": "?"}),
        (
            "if (self.dtype() == at::kBool) { EXEC_NPU_CMD(aclnnToy, self.to(at::kHalf), n); return self; }",
            {"bool": "y"},
        ),
        ("auto lengths = apply_tensor(n, n).cpu();", {}),
        ("TORCH_CHECK(self.scalar_type() != at::kHalf, n);", {"float16": "n"}),
        ('if (IsGteCANNVersion("9.2.0", "CANN")) return self;', {}),
        ("if (c10_npu::GetSocVersion() < c10_npu::SocVersion::Ascend910B1) return self;", {}),
        ("#if VERSION_BETWEEN(V2R1, V2R7)\nreturn self;\n#endif\n", {}),
    ],
)
def test_what_op_plugin_does_first_counts(before, expected):
    assert derive(plugin=before + LAUNCH)[0] == letters("n", **{"float16": "y"} | expected)


def test_a_result_has_the_type_of_its_options_and_not_of_its_model():
    plugin = "EXEC_NPU_CMD(aclnnToy, apply_tensor(self, self.options().dtype({})), n);"
    assert derive(plugin=plugin.format("self.scalar_type()"))[0] == HALF
    assert derive(plugin=plugin.format("Other(n)"))[0] == letters("?")


def test_a_recipe_stands_for_the_function_that_upstream_generates():
    recipe = {"out": {"size": "self", "dtype": "self.is_floating_point() ? self.scalar_type() : at::kHalf"}}
    derived, _ = derive(plugin="", recipe=recipe | {"exec": "aclnnToy, out, n"})
    # The made-up type is a floating one, so that the check is seen.
    assert derived == letters("y", bfloat16="n", float32="n", float64="n")
