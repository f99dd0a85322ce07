"""Lets `checkify` report bad traced lengths.

`checkify.debug_check` would do, but its effect keeps `jax.export` from serialising the program. So the check
is an identity that has no effect, and a rule for `checkify`, whose table of rules is private.
"""

from typing import Any

import jax
from jax._src.checkify import checkify_jaxpr, error_checks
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


def _rule(error: Any, enabled: Any, sound: jax.Array) -> tuple[Any, jax.Array]:
    return checkify_jaxpr(jax.make_jaxpr(_check)(sound), checkify.user_checks, error, sound)[0], sound


error_checks[_lengths_are_sound] = _rule
