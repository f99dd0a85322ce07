"""The public names are a promise: public_api.txt may gain lines and optional arguments, never lose one."""

import inspect
import re
import subprocess
import sys

import pytest

import jaxnpu as npu
from docs.generate import MODULES, public, reference
from tests.support import ROOT


def test_names_and_signatures():
    names = [f"{module}.{name}" for module in MODULES for name, _ in public(module)]
    names += [f"jaxnpu.Format.{format.name} = {format.value}" for format in npu.Format]
    assert names == (ROOT / "tests/public_api.txt").read_text().splitlines()


@pytest.mark.parametrize("module", MODULES)
def test_each_function_with_arguments_documents_them_and_its_result(module):
    for name, function in public(module):
        if inspect.isfunction(function) and not name.endswith("()"):
            text, signature = inspect.getdoc(function), inspect.signature(function)
            listed = re.findall(r"\w+", " ".join(re.findall(r"^  ([*\w, ]+):", text, re.MULTILINE)))
            assert set(signature.parameters) - {"self"} <= set(listed), name
            assert "Returns:" in text or signature.return_annotation is None, name


def test_the_reference_is_up_to_date():
    assert (ROOT / "docs/api.md").read_text() == reference(), "run make docs"


def test_the_package_shows_only_its_public_names():
    assert set(dir(npu)) == {
        *npu.__all__,
        "plot",
        "quant",
        "random",
        "rnn",
        "testing",
        "torch_device",
        "tree",
        "typing",
        "__version__",
    }
    with pytest.raises(AttributeError):
        npu.missing  # noqa: B018


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_numpy_functions_need_no_jax_and_nothing_imports_torch():
    code = """
import sys, numpy as np, jaxnpu as npu
npu.compare(npu.to_physical(np.eye(3), "NZ"), npu.unpack_int4(np.int32([1])))
print("jax" in sys.modules)
from jaxnpu import *
import jaxnpu.plot, jaxnpu.random, jaxnpu.rnn, jaxnpu.testing
print({"torch", "matplotlib", "hypothesis"} & set(sys.modules))
"""
    assert python(code).split() == ["False", "set()"]


def test_a_missing_extra_names_its_install_command():
    code = """
import sys, jaxnpu as npu
sys.modules.update(dict.fromkeys(["torch", "matplotlib", "hypothesis"]))
for attempt in (npu.ones(2).to_torch, lambda: npu.plot.layout(npu.ones(2)), npu.testing.shapes):
    try:
        attempt()
    except ImportError as error:
        print(error)
"""
    for line, extra in zip(python(code).splitlines(), ("torch", "plot", "testing"), strict=True):
        assert f"pip install '.[{extra}]'" in line
