"""Timing and reporting shared by the benchmarks."""

import os
import platform
import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path


def medians(work: Mapping[str, Callable[[], object]], rounds: int = 9) -> dict[str, float]:
    """Median seconds of each callable, which must wait for its own result.

    The callables take turns, so that drift in the machine's speed reaches all alike. Each turn
    starts after a pause in which the previous library's worker threads stop spinning.
    """
    times: dict[str, list[float]] = {name: [] for name in work}
    for run in work.values():
        run()
    for _ in range(rounds):
        for name, run in work.items():
            time.sleep(0.02)
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in times.items()}


def peak_bytes(run: Callable[[], object]) -> int:
    """The most that NumPy held at once during a call, its result included."""
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def keep_freed_memory() -> None:
    """Restarts this script with glibc keeping what is freed, unless `--default-allocator` was passed.

    Otherwise page faults take most of the time of a large output, and whether they occur depends on
    what the process allocated before.
    """
    settings = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**33), "MALLOC_ARENA_MAX": "1"}
    if "--default-allocator" not in sys.argv and not settings.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | settings)


def against(value: float, target: float, *, at_most: bool = False) -> str:
    """A figure with its target, and whether it was reached."""
    met = value <= target if at_most else value >= target
    return f"{value:.2f} ({target:g}: {'met' if met else '**missed**'})"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a Markdown table, a row as soon as it is measured."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def print_machine(*packages: str) -> None:
    """Prints the processor and the versions that the figures belong to."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    print(f"{names[0] if names else platform.machine()}, {os.cpu_count()} cores; {versions}\n")
