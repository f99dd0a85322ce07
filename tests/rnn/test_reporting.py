"""The rule for `checkify` rests on a private table of JAX's, and the layers must not."""

import subprocess
import sys

import pytest

from tests.support import ROOT

# Each program has a process of its own, since the rule is added once, when `checkify` is imported.
PROGRAM = """
import sys

import jax.extend
import numpy as np

{change_to_jax}
was_loaded = "jax.experimental.checkify" in sys.modules

from jaxnpu import rnn

params = dict(weight_ih_l0=np.ones((4, 1), np.float32), weight_hh_l0=np.ones((4, 1), np.float32))
run = jax.jit(lambda lengths: rnn.lstm(params, np.ones((2, 1, 1), np.float32), lengths=lengths)[0])
good, bad = np.int32([2]), np.int32([3])
assert np.isfinite(run(good)).all() and np.isnan(run(bad)).all()
jax.export.export(run)(good).serialize()
assert ("jax.experimental.checkify" in sys.modules) == was_loaded

from jax.experimental import checkify

error, y = checkify.checkify(run)(bad)
assert np.isnan(y).all()
print(error.get())
"""

MODULE_IS_GONE = """
import jax.experimental.checkify
sys.modules["jax._src.checkify"] = None
"""

RULES_ARE_CALLED_DIFFERENTLY = """
from jax._src import checkify as private

class Table(dict):
    def __setitem__(self, primitive, rule):
        is_ours = primitive.name.startswith("npu")
        super().__setitem__(primitive, (lambda *args: rule(*args, new=True)) if is_ours else rule)

private.error_checks = Table(private.error_checks)
"""


def report(change_to_jax):
    command = [sys.executable, "-c", PROGRAM.format(change_to_jax=change_to_jax)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_the_rule_is_loaded_only_with_checkify_which_may_come_after_the_first_call():
    assert report("").startswith("lengths must lie")


@pytest.mark.parametrize("change", [MODULE_IS_GONE, RULES_ARE_CALLED_DIFFERENTLY], ids=["gone", "changed"])
def test_without_the_private_table_only_the_report_is_lost(change):
    assert report(change) == "None"
