"""The public names are a promise: public_api.txt may gain lines and optional arguments, never lose one."""

import enum
import importlib
import inspect
import re
import subprocess
import sys

import pytest

import jaxnpu as npu
from tests.support import ROOT

MODULES = (
    "jaxnpu",
    "jaxnpu.tree",
    "jaxnpu.ops",
    "jaxnpu.rnn",
    "jaxnpu.random",
    "jaxnpu.quant",
    "jaxnpu.torch_device",
    "jaxnpu.plot",
    "jaxnpu.testing",
)


class _Shown(str):
    __repr__ = str.__str__


def _signature(value):
    """Without annotations, and with types by name, so that it reads the same under any Python and JAX."""
    if isinstance(value, property | enum.EnumType) or value.__name__ == "NpuTensor":
        return ""
    parameters = [
        p.replace(
            annotation=p.empty,
            default=_Shown(p.default.__name__) if hasattr(p.default, "dtype") else p.default,
        )
        for name, p in inspect.signature(value).parameters.items()
        if name != "self"
    ]
    return str(inspect.Signature(parameters))


def public(module_name):
    """Each public function, class, method and property, under its name and signature."""
    module = importlib.import_module(module_name)
    for name in module.__all__:
        value = getattr(module, name)
        yield name + _signature(value), value
        for member, inner in inspect.getmembers(value) if inspect.isclass(value) else ():
            function = inner.fget if isinstance(inner, property) else inner
            if (
                inspect.isfunction(function)
                and function.__module__.startswith("jaxnpu")
                and not member.startswith(("_", "tree_"))
            ):
                yield f"{name}.{member}{_signature(inner)}", inner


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


def test_the_reference_has_every_module():
    assert tuple(re.findall(r"^## (.*)", (ROOT / "docs/api.md").read_text(), re.MULTILINE)) == MODULES


def test_the_package_shows_only_its_public_names():
    assert set(dir(npu)) == {
        *npu.__all__,
        "ops",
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
