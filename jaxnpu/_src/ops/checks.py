"""The checks with which an operator begins. Each message says what came, and what would work."""

from collections.abc import Collection, Sequence

import numpy as np

from jaxnpu._src.base.arrays import AnyArray, is_traced

HALF_FLOATS = ("float16", "bfloat16")
FLOATS = (*HALF_FLOATS, "float32")
INDICES = ("int32", "int64")


def either(options: Collection[object]) -> str:
    """Options in words, such as "a, b or c"."""
    *first, last = dict.fromkeys(map(str, options))
    return f"{', '.join(first)} or {last}" if first else last


def check_type(x: AnyArray, name: str, allowed: Collection[str | np.dtype]) -> None:
    if not any(x.dtype == each if isinstance(each, np.dtype) else _name(x.dtype) == each for each in allowed):
        raise TypeError(f"{name} must be {either(allowed)}, got {x.dtype}")


def _name(dtype: np.dtype) -> str:
    """`dtype.name`, which NumPy works out anew in Python each time."""
    return dtype.type.__name__ if dtype.kind in "fV" else dtype.name


def check_shape(x: AnyArray, name: str, *allowed: Sequence[int | str]) -> None:
    """Refuses a shape that fits none of the patterns. In one, a letter such as "T" stands for any size."""
    for pattern in allowed:
        sizes = zip(pattern, x.shape, strict=False)
        if len(pattern) == len(x.shape) and all(
            isinstance(wanted, str) or wanted == got for wanted, got in sizes
        ):
            return
    patterns = [f"[{', '.join(map(str, pattern))}]" for pattern in allowed]
    raise ValueError(f"{name} must have shape {either(patterns)}, got {list(x.shape)}")


def check_rank(x: AnyArray, name: str, least: int, most: int = 8) -> None:
    """By default the most axes are those that any of CANN's operators takes."""
    if not least <= len(x.shape) <= most:
        ranks = least if least == most else f"{least} to {most}"
        raise ValueError(f"{name} must have {ranks} axes, got shape {list(x.shape)}")


def check_choice(
    value: object, name: str, modelled: Sequence[object], left_out: Sequence[object] = ()
) -> None:
    """Refuses an option that the card lacks, or that it has and this model leaves out."""
    if value in modelled:
        return
    choices = either([repr(each) for each in modelled])
    if value in left_out:
        raise NotImplementedError(f"{name}={value!r} is not modelled; {choices} is")
    raise ValueError(f"{name} must be {choices}, got {value!r}")


def refuse_left_out(**arguments: object) -> None:
    """Refuses each of these arguments that is not None. The card takes them, but they are not modelled."""
    for name, value in arguments.items():
        if value is not None:
            raise NotImplementedError(f"{name} is not modelled; leave it out")


def known(x: AnyArray) -> np.ndarray | None:
    """The values of an argument on the host, to be checked; or None if they are traced."""
    return None if is_traced(x) else np.asarray(x)
