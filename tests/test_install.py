"""The demo, installed in an empty environment outside the checkout."""

import subprocess
import sys

import pytest

from tests.support import ROOT

FINDS_TORCH_NPU = """import importlib.util, jaxnpu.torch_device
print(importlib.util.find_spec("torch_npu") is not None)"""


@pytest.mark.slow
def test_from_a_wheel_and_from_a_git_url(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    run(sys.executable, "-m", "venv", "env")
    pip, python = tmp_path / "env/bin/pip", tmp_path / "env/bin/python"
    run(pip, "wheel", "-q", "--no-deps", ROOT)
    for source in (next(tmp_path.glob("jaxnpu-*.whl")), f"git+{ROOT.as_uri()}"):
        run(pip, "install", "-q", source)
        assert "305,327,036" in run(tmp_path / "env/bin/jaxnpu", "demo")
        assert "(2, 1, 16, 16)" in run(python, "-m", "jaxnpu", "explain", "15x17", "fp16", "NZ")
        assert list(tmp_path.glob("env/lib/*/site-packages/jaxnpu/py.typed"))
        assert run(python, "-c", FINDS_TORCH_NPU) == "False\n"
        assert run("env", "JAXNPU_CHIP=910B", python, "-c", FINDS_TORCH_NPU) == "True\n"
        run(pip, "uninstall", "-q", "-y", "jaxnpu")
