"""distilgpt2 on the npu device, beside the last release's device. It needs that commit in git."""

import functools
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from harness import against, medians, print_machine, print_table

ROOT = Path(__file__).resolve().parents[1]
# A device stays for the life of its process, so each has a worker. That runs a pass for each line it reads.
WORKER = """
import sys, jaxnpu.torch_device
jaxnpu.torch_device.install("910B")
import torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").npu()
for tokens in sys.stdin:
    with torch.no_grad():
        model(torch.arange(1000, 1000 + int(tokens))[None].npu())
    print(flush=True)
"""


def start_worker(folder: Path) -> subprocess.Popen[str]:
    """A process that imports jaxnpu from this folder."""
    return subprocess.Popen(
        [sys.executable, "-c", WORKER],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(folder)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def forward(worker: subprocess.Popen[str], tokens: int) -> None:
    print(tokens, file=worker.stdin, flush=True)
    if not worker.stdout.readline():
        raise RuntimeError("a worker has ended")


def compare_with(release: Path) -> None:
    rows = []
    with start_worker(ROOT) as today, start_worker(release) as before:
        for tokens, rounds in ((16, 101), (128, 31)):
            work = {
                "today": functools.partial(forward, today, tokens),
                "before": functools.partial(forward, before, tokens),
            }
            times = medians(work, rounds)
            rows.append([tokens, against(times["today"] / times["before"], 1, at_most=True)])
    print_table(["Tokens", "Time over the last release's (at most)"], rows)


if __name__ == "__main__":
    print_machine("torch", "transformers")
    commit = tomllib.loads((ROOT / "tools/last_release.toml").read_text())["commit"]
    archive = subprocess.check_output(["git", "archive", commit, "jaxnpu"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        compare_with(Path(folder))
