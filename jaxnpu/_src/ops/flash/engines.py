"""Chooses the library that runs the tiles."""

import functools
import importlib
from types import ModuleType

from jaxnpu._src.base.arrays import is_jax
from jaxnpu._src.ops.flash import host
from jaxnpu._src.ops.flash.problem import Attended, Inputs, Rules
from jaxnpu._src.ops.flash.tiles import Cotangents


def attend(inputs: Inputs, rules: Rules) -> Attended:
    return _engine(inputs, rules).attend(inputs, rules)


def gradients(inputs: Inputs, rules: Rules, attended: Attended, cotangents: Cotangents) -> Inputs:
    """The inputs' gradients in float32, with the weights that `attended` implies."""
    return _engine(inputs, rules).gradients(inputs, rules, attended, cotangents)


def _engine(inputs: Inputs, rules: Rules) -> ModuleType:
    """An operator's arrays are all of one library, but dropout's state may be traced beside NumPy's."""
    state = (rules.dropout.seed, rules.dropout.offset) if rules.dropout else ()
    return _in_jax() if any(map(is_jax, (inputs.query[0].values, *state))) else host


@functools.cache
def _in_jax() -> ModuleType:
    return importlib.import_module("jaxnpu._src.ops.flash.xla")
