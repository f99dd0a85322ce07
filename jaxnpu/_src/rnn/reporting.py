"""Lets `checkify` report bad traced lengths.

`checkify.debug_check` would do, but its effect keeps `jax.export` from serialising the program. So the check
is an identity that has no effect, and a rule for `checkify`, whose table of rules is private.
"""

from typing import Any

import jax
from jax._src.checkify import error_checks
from jax.experimental import checkify
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

_lengths_are_sound = Primitive("npu_lengths_are_sound")
_lengths_are_sound.def_impl(lambda sound: sound)
_lengths_are_sound.def_abstract_eval(lambda sound: sound)
mlir.register_lowering(_lengths_are_sound, lambda context, sound: [sound])
batching.defvectorized(_lengths_are_sound)


def reported(is_sound: jax.Array) -> jax.Array:
    return _lengths_are_sound.bind(is_sound)


def _check(sound: jax.Array) -> None:
    checkify.check(sound.all(), "lengths must lie from 0 to the steps of x, and sum to at most the capacity")


def _rule(*arguments: Any) -> tuple[Any, jax.Array]:
    # The state that precedes the operand differs between versions of JAX, so its own rule for `jit` reads it.
    sound = arguments[-1]
    (call,) = jax.make_jaxpr(jax.jit(_check))(sound).eqns
    error, _ = error_checks[call.primitive](*arguments, **call.params)
    return error, sound


error_checks[_lengths_are_sound] = _rule
