"""The command line: how fast it answers, and the memory in which it converts a 2 GiB checkpoint."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness import against, medians, print_machine, print_table

COMMAND = str(Path(sys.executable).with_name("jaxnpu"))
MAKE = """
import sys, torch, safetensors.torch
weights = {f"layer{i}.weight": torch.full((4096, 8192), i, dtype=torch.bfloat16) for i in range(32)}
safetensors.torch.save_file(weights, sys.argv[1] + "/in.safetensors")
torch.save(weights, sys.argv[1] + "/in.pt")
"""


def rows() -> Iterator[list[str]]:
    lines = {
        "jaxnpu --help": [COMMAND, "--help"],
        "jaxnpu explain 4000x4001 bfloat16 NZ": [COMMAND, "explain", "4000x4001", "bfloat16", "NZ"],
        "peer": [sys.executable, "-c", "import jax"],
    }
    times = medians(
        {n: lambda c=c: subprocess.run(c, check=True, capture_output=True) for n, c in lines.items()}
    )
    peer = times.pop("peer")
    for name, seconds in times.items():
        yield [
            f"Seconds for `{name}`",
            against(seconds, 0.5, at_most=True),
            f"{seconds / peer:.2f} of `import jax`",
        ]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-c", MAKE, folder], check=True)
        for kind in ("safetensors", "pt"):
            start = time.perf_counter()
            line = [COMMAND, "convert", f"{folder}/in.{kind}", f"{folder}/out.safetensors", "--to", "NZ"]
            _, status, usage = os.wait4(subprocess.Popen(line, stdout=subprocess.DEVNULL).pid, 0)
            assert status == 0
            peak, seconds = usage.ru_maxrss * 1024, time.perf_counter() - start
            shutil.copyfile(f"{folder}/in.{kind}", f"{folder}/copy")
            copying = time.perf_counter() - start - seconds
            note = f"{peak / 2**26:.1f} times the largest tensor; {seconds / copying:.1f} of a copy's time"
            yield [f"Peak GB to convert 2 GiB of .{kind} to NZ", against(peak / 1e9, 1, at_most=True), note]


if __name__ == "__main__":
    print_machine("numpy", "typer")
    print_table(["Measure", "Figure (at most)", "Beside"], rows())
