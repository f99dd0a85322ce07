"""`assert_kernel_matches`, which tests a function on raw storage against one on logical values.

Everything here happens on the host, so it compiles nothing, and takes 64-bit types and all of CANN's formats.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxnpu._src.accuracy.criteria import Criterion, Judge
from jaxnpu._src.base.dtypes import uninitialised
from jaxnpu._src.formats.ids import FormatLike
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.placement.buffers import HostBuffer, on_host
from jaxnpu._src.testing.assertions import through_chex
from jaxnpu._src.testing.kernel_data import Arguments, Golden, as_list, describe


def assert_kernel_matches(
    kernel: Callable[..., object],
    reference: Callable[..., object],
    *inputs: object,
    format: FormatLike = "ND",
    c0: int | None = None,
    padding: Literal["zero", "dirty"] = "zero",
    criterion: Criterion = "cann",
    rtol: float | None = None,
    atol: float | None = None,
    out_format: FormatLike | Sequence[FormatLike] | None = None,
    **chex_options: Any,
) -> None:
    """Asserts that a kernel, which takes and gives raw storage, computes what a reference does.

    Both functions get NumPy arrays that are their own copies, row-major and writable. A failure carries the
    diagnosis of `compare`, and says if only dirty padding causes it. A result's own padding is not judged.

    Args:
      kernel: takes each input's storage, and returns the result's in any shape, or a tuple of results.
      reference: takes each input's logical values, and returns those of the results, in the kernel's types.
        A wider type will do if it has 64 bits, or if the kernel's is the type of an input.
      *inputs: an array is stored in `format`, and a tensor is passed as it lies. Anything else is unchanged.
      format: that of the arrays and the results. A vector, or a shape that it cannot hold, is row-major.
      c0: the innermost block of a tiled format, if not each type's default.
      padding: "zero" for the arrays, while tensors keep theirs; or "dirty" for all, which is NaN or the
        largest integer.
      criterion: the rule by which values must agree.
      rtol, atol: with either, the rule is NumPy's `allclose` instead, and the other is 0.
      out_format: the results' format if it is not `format`, or a format for each result.
      **chex_options: `custom_message` and the other keywords of chex's assertions.

    Raises:
      AssertionError: if a result has the wrong size, type or values.
      ValueError: if a format, `c0` or `padding` is not valid, or the inputs hold no tensor or array.

    >>> x = np.ones((3, 5), np.float32)
    >>> npu.testing.assert_kernel_matches(lambda tiles: tiles.sum(), np.sum, x, format="NZ")
    >>> npu.testing.assert_kernel_matches(lambda tiles: tiles.sum(), np.sum, x, format="NZ", padding="dirty")
    Traceback (most recent call last):
    AssertionError: [Chex] ... only dirty padding causes this: the kernel reads that of input [0], ...
    """
    if padding not in ("zero", "dirty"):
        raise ValueError(f"padding must be 'zero' or 'dirty', got {padding!r}")
    judge = Judge.parse(criterion, rtol, atol)
    result_formats = as_list(format if out_format is None else out_format)
    input_layout, *result_layouts = _layouts([format, *result_formats], c0)

    def check() -> None:
        arguments = Arguments.of(inputs, input_layout)
        goldens = _goldens(arguments.call(reference, HostBuffer.values), result_layouts)
        if padding == "dirty":
            arguments = arguments.with_padding(arguments.buffers, uninitialised)
        _check(_Trial(kernel, goldens, judge), arguments)

    through_chex("assert_kernel_matches", check, chex_options)


def _layouts(formats: list[FormatLike], c0: int | None) -> list[Layout]:
    """Parses the formats. `c0` is for those with blocks, of which there must be one."""
    is_tiled = [Layout.parse(format).spec.tiled for format in formats]
    if c0 is not None and not any(is_tiled):
        raise ValueError(f"c0={c0} was given, but format={formats[0]!r} has no blocks; leave c0 out")
    pairs = zip(formats, is_tiled, strict=True)
    return [Layout.parse(format, c0 if tiled else None).as_label() for format, tiled in pairs]


def _goldens(results: list[Any], layouts: list[Layout]) -> list[Golden]:
    if not results:
        raise ValueError("the reference must return an array or a tuple of arrays, but it returned none")
    if len(layouts) == 1:
        layouts = layouts * len(results)
    if len(layouts) != len(results):
        raise ValueError(f"out_format has {len(layouts)} formats, but the reference gives {len(results)}")
    goldens = []
    for at, (result, layout) in enumerate(zip(results, layouts, strict=True)):
        name = "the result" if len(results) == 1 else f"result [{at}]"
        goldens.append(Golden(name, on_host(result, "the reference's result").values(), layout))
    return goldens


class _Trial(NamedTuple):
    """A kernel, and what it is held to."""

    kernel: Callable[..., object]
    goldens: list[Golden]
    judge: Judge

    def failure(self, arguments: Arguments) -> str | None:
        """Runs the kernel, and says what is wrong with its results. It is None if nothing is."""
        results = arguments.call(self.kernel, lambda buffer: buffer.data)
        if len(results) != len(self.goldens):
            return f"the number of the kernel's results is {len(results)}, not {len(self.goldens)}"
        input_types = [buffer.data.dtype for buffer in arguments.buffers.values()]
        problems = []
        for result, golden in zip(results, self.goldens, strict=True):
            data = on_host(result, "the kernel's result").data
            problems.append(
                golden.wrong_type(data.dtype, input_types) or golden.wrong_values(data, self.judge)
            )
        return "\n".join(filter(None, problems)) or None

    def dirty_failure(self, arguments: Arguments) -> str | None:
        """Also counts an error as a failure, such as that of a dirty index which is out of range."""
        try:
            return self.failure(arguments)
        except Exception as error:
            return f"the kernel raises {error!r}"


def _check(trial: _Trial, given: Arguments) -> None:
    dirty = [name for name, buffer in given.buffers.items() if not buffer.padding_is_clean()]
    failure = trial.dirty_failure(given) if dirty else trial.failure(given)
    if failure is None:
        return
    if dirty:
        failure = _with_role_of_padding(failure, trial, given, dirty)
    lines = [failure]
    for name, buffer in given.buffers.items():
        lines.append(f"input {name} is {describe(buffer.placement, buffer.data.dtype)}")
    raise AssertionError("\n".join(lines))


def _with_role_of_padding(failure: str, trial: _Trial, given: Arguments, dirty: list[str]) -> str:
    """Runs a kernel that has failed again with zero padding, to tell whether the `dirty` inputs are why."""
    zero_bits = functools.partial(np.zeros, ())
    # NaNs would hide the cause of a fault that has nothing to do with them, so this failure comes first.
    clean_failure = trial.failure(given.with_padding(dirty, zero_bits))
    if clean_failure is not None:
        return f"{clean_failure}\nthis is with zero padding, where the kernel fails too"

    def fails_alone(name: str) -> bool:
        others = [other for other in dirty if other != name]
        return not others or trial.dirty_failure(given.with_padding(others, zero_bits)) is not None

    # It may take the padding of several together, as in a product of two.
    read = [name for name in dirty if fails_alone(name)] or dirty
    culprits = " and ".join(f"input {name}" for name in read)
    cause = f"only dirty padding causes this: the kernel reads that of {culprits}, and passes if it is zero"
    return f"{cause}\n{failure}"
