"""Helpers that several test files share."""

import contextlib
import hashlib
import io
import json
import re
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import chex
import jax
import ml_dtypes
import numpy as np
import pytest

DATA = Path(__file__).parent / "data"
ROOT = Path(__file__).parent.parent
TYPES_32 = [
    *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "float16", "bfloat16", "float32"),
    *("complex64", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *("int4", "uint4", "float4_e2m1fn"),
]
TYPES_64 = ["int64", "uint64", "float64", "complex128"]

jitted_and_not = chex.variants(with_jit=True, without_jit=True)


@contextlib.contextmanager
def compilations():
    """Collects the name of each program that is handed to XLA meanwhile."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def collectives(compiled):
    """The kind of each communication in a compiled program."""
    kinds = "all-to-all|all-gather|all-reduce|collective-permute|collective-broadcast|reduce-scatter"
    return re.findall(rf" ({kinds})(?:-start)?\(", compiled.as_text())


def needs_torch():
    return pytest.importorskip("torch")


def figures(name, key="cases"):
    return json.loads((DATA / f"{name}.json").read_text())[key]


def digest(x):
    return hashlib.sha256(np.asarray(x).tobytes()).hexdigest()


def labels(shape, dtype=np.float32):
    """1 to n in row-major order, so that 0 can only be padding."""
    return np.arange(1, np.prod(shape, dtype=int) + 1).astype(dtype).reshape(shape)


def random_bits(shape, name, seed=0):
    """Any bit patterns of a type, NaN payloads among them."""
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    limit = 2 if name == "bool" else 16 if name in ("int4", "uint4", "float4_e2m1fn") else 256
    raw = np.random.default_rng(seed).integers(0, limit, (*shape, dtype.itemsize), dtype=np.uint8)
    return raw.view(dtype).reshape(shape)


def assert_same_bits(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert actual.tobytes() == expected.tobytes()


def nz_by_formula(x, c0):
    """FRACTAL_NZ by placing each element at its index, with no code of the package."""
    *batch, rows, columns = x.shape
    tiles = np.zeros((*batch, -(-columns // c0), -(-rows // 16), 16, c0), x.dtype)
    r, s = np.indices((rows, columns))
    tiles[..., s // c0, r // 16, r % 16, s % c0] = x
    return tiles


def seeds(count, quick):
    """Of `count` seeds, `make test` runs the first `quick`, and `make test-slow` the rest."""
    return [pytest.param(seed, marks=() if seed < quick else pytest.mark.slow) for seed in range(count)]


def call_main(arguments, stdout, stderr):
    """The exit status of a command, which runs in this process to share its imports and compilations."""
    from jaxnpu._src.cli import main

    with (
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        mock.patch.object(sys, "argv", ["jaxnpu", *arguments]),
        mock.patch.object(signal, "signal"),  # pytest keeps its own handlers
        pytest.raises(SystemExit) as exit,
    ):
        main.main()
    return exit.value.code


def run(line, status=0, cwd="."):
    """The output of a command line, which must exit with `status`."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.chdir(cwd):
        code = call_main(line.split(), stdout, stderr)
    return _checked(
        line, status, subprocess.CompletedProcess(line, code, stdout.getvalue(), stderr.getvalue())
    )


def run_installed(line, status=0, **options):
    """The output of the installed command, for tests of the process itself."""
    command = [Path(sys.executable).with_name("jaxnpu"), *line.split()]
    return _checked(line, status, subprocess.run(command, capture_output=True, text=True, **options))


def _checked(line, status, result):
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return json.loads(result.stdout) if "--json" in line else result.stdout + result.stderr
