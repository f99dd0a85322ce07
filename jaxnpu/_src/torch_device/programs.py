"""The device's compiled programs, which are bounded in number and in size.

`jax.jit` keeps a program for every shape that it has seen, each with megabytes of memory and about a hundred
memory mappings, of which Linux allows 65,530. So the device runs JAX only through `run`, which drops the
programs that were used longest ago. `padded_length` lets many shapes share one program in the first place.
"""

import collections
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from jaxnpu._src.base.shapes import ceil_div
from jaxnpu._src.torch_device.turns import in_turn

MOST_PROGRAMS = 64
# XLA does not tell the size of a CPU program's code, but that follows the length of the program's text.
# This many characters are about 300 MB and 10,000 mappings.
MOST_TEXT = 12_000_000
_COARSE_UP_TO = 64  # lengths, past which padding costs more time than a few more programs do


class _Program(NamedTuple):
    compiled: Callable[..., Any]
    text_length: int


_PROGRAMS: collections.OrderedDict[Hashable, _Program] = collections.OrderedDict()  # the last used is last


def padded_length(length: int, least: int) -> int:
    """The next of a few lengths from `least` up: 8, 16, 32, 64, then 96, 128, 192, 256 and so on."""
    power_of_two = max(least, 1 << (length - 1).bit_length())
    if power_of_two <= max(least, _COARSE_UP_TO):
        return power_of_two
    step = power_of_two // 4
    return ceil_div(length, step) * step


@in_turn
def run(
    function: Callable[..., Any],
    static: Hashable,
    *inputs: Any,
    compiler_options: dict[str, Any] | None = None,
) -> Any:
    """`function(static, *inputs)`, compiled. 64-bit inputs need JAX's x64 mode, as ever.

    Args:
      function: a pure function that lives as long as the process, so that its programs are found again.
      static: whatever else the program depends on than the shapes and types of its inputs.
      *inputs: pytrees of arrays.
      compiler_options: XLA's, which must be the same for every call of this function.

    Returns:
      The function's results, as NumPy arrays that may not be written to.
    """
    import jax  # here, so that a program without draws or recurrent layers never loads it

    leaves, structure = jax.tree.flatten(inputs)
    types = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    key = (function, static, structure, types, jax.enable_x64.value)
    if key not in _PROGRAMS:
        # JAX's caches hold a program only while its function lives, so each gets a function of its own.
        jitted = jax.jit(lambda *inputs: function(static, *inputs), compiler_options=compiler_options)
        compiled = jitted.lower(*inputs).compile()
        _PROGRAMS[key] = _Program(compiled, len(compiled.as_text() or ""))
        _drop_oldest()
    _PROGRAMS.move_to_end(key)
    return jax.tree.map(np.asarray, _PROGRAMS[key].compiled(*inputs))


def _drop_oldest() -> None:
    """Drops programs until the rest is within both bounds. The newest stays, however large it is."""
    while len(_PROGRAMS) > 1:
        text_length = sum(program.text_length for program in _PROGRAMS.values())
        if len(_PROGRAMS) <= MOST_PROGRAMS and text_length <= MOST_TEXT:
            return
        _PROGRAMS.popitem(last=False)
