"""Serves SmolLM2 through vllm-ascend on jaxnpu's device, in a pinned environment that it makes itself.

It exits with 0 if the greedy tokens are transformers', and jaxnpu's fused operators computed them.
It needs only Python's own library. README.md says what it patches, and what it costs.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parents[1]
REQUIREMENTS = HERE / "requirements.txt"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Setting(NamedTuple):
    """One run of the server.

    Attributes:
      chip: the chip that jaxnpu models.
      arguments: those of generate.py.
      operators: the fused operators that must have run.
    """

    chip: str
    arguments: tuple[str, ...]
    operators: tuple[str, ...]


ON_910B = ("npu_rms_norm", "npu_swiglu", "npu_scatter_pa_kv_cache", "npu_fused_infer_attention_score")
ON_310P = (
    "npu_swiglu",
    "npu_rms_norm",
    "_npu_reshape_and_cache",
    "_npu_flash_attention_v3",
    "_npu_paged_attention",
    "_npu_paged_attention_splitfuse_v2",
)
SETTINGS = {
    "910B": Setting("910B", ("--dtype", "float16", "--tiled-weights"), (*ON_910B, "npu_format_cast")),
    "310P": Setting("310P", ("--dtype", "float16", "--long"), (*ON_310P, "npu_format_cast")),
    # A card has no float32 attention. Without narrow roundings, though, the tokens are a sharper check.
    "910B-float32": Setting("910B", ("--dtype", "float32", "--long"), ON_910B),
}


def make_environment(folder: Path) -> Path:
    """Returns the environment's Python. It installs only the first time, or when the pins have changed."""
    python = folder / "bin" / "python"
    stamp = folder / "installed-by-jaxnpu"
    inputs = [REQUIREMENTS.read_text(), (PROJECT / "pyproject.toml").read_text(), str(PROJECT)]
    digest = hashlib.sha256("\n".join(inputs).encode()).hexdigest()
    if stamp.exists() and stamp.read_text() == digest:
        return python
    if not stamp.exists() and folder.exists() and any(folder.iterdir()):
        sys.exit(f"{folder} has files that this script did not make; give --env a new or an empty folder")

    print(f"Installing into {folder}, which takes some minutes", flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    stamp.write_text("unfinished")
    venv.create(folder, symlinks=True, with_pip=True)
    install = [python, "-m", "pip", "install", "--quiet", "--no-compile"]
    # PyTorch alone gets its dependencies, since they differ between its builds for the CPU and for CUDA.
    torch = next(line for line in REQUIREMENTS.read_text().splitlines() if line.startswith("torch=="))
    subprocess.run([*install, torch], check=True)
    subprocess.run([*install, "--no-deps", "--requirement", REQUIREMENTS, "--editable", PROJECT], check=True)
    stamp.write_text(digest)
    return python


def download_model(python: Path) -> str:
    """Returns the model's folder in the user's cache, so that the server needs no network."""
    files = ["*.json", "model.safetensors"]
    code = f"import huggingface_hub as hub; print(hub.snapshot_download({MODEL!r}, allow_patterns={files}))"
    variables = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}
    return subprocess.check_output([python, "-c", code], env=variables, text=True).strip()


def server_variables(python: Path, scratch: Path) -> dict[str, str]:
    """All that the server sees of the environment."""
    inherited = ("LANG", "LD_LIBRARY_PATH", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    return {name: os.environ[name] for name in inherited if name in os.environ} | {
        # So that it finds no `npu-smi`, and no `lspci`, from which it would conclude that a 310P is built in.
        "PATH": str(python.parent),
        # It writes logs, settings and caches to these two, and to the working folder.
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        # No telemetry, and no socket but on loopback.
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "HF_HUB_OFFLINE": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        # Python imports `sitecustomize` from here, also in the processes that the server starts.
        "PYTHONPATH": str(HERE / "shims"),
        "TRITON_INTERPRET": "1",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # a process for the engine would only cost memory
        "VLLM_LOGGING_LEVEL": "ERROR",  # it would warn of each weight that it converts
    }


def serve(python: Path, model: str, setting: Setting, scratch: Path) -> bool:
    """Whether the tokens were the right ones, and each of the setting's operators ran."""
    report = scratch / "report.json"
    launcher = [python, "-m", "jaxnpu", "run", "--chip", setting.chip]
    launcher += ["--memory", "1GiB", "--report", report]  # the server claims most of the memory
    command = [*launcher, HERE / "generate.py", model, *setting.arguments]
    if subprocess.run(command, cwd=scratch, env=server_variables(python, scratch)).returncode:
        return False
    modelled = json.loads(report.read_text())["modelled"]
    for operator in setting.operators:
        print(f"{modelled.get(operator, 0):7,} calls of jaxnpu's {operator}")
    return all(operator in modelled for operator in setting.operators)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SETTINGS, action="append", help="run this setting, and not all")
    parser.add_argument("--env", type=Path, default=HERE / ".venv", help="the environment's folder")
    options = parser.parse_args()
    if sys.platform != "linux":
        parser.error("vLLM and Triton have packages only for Linux")

    python = make_environment(options.env.resolve())
    model = download_model(python)
    passed = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only or SETTINGS:
            print(f"\n=== {name}", flush=True)
            passed[name] = serve(python, model, SETTINGS[name], Path(scratch))
    print()
    for name, has_passed in passed.items():
        print(f"{name}: {'passed' if has_passed else 'FAILED'}")
    return 0 if all(passed.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
