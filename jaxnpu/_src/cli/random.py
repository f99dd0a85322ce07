"""`random`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from jaxnpu._src.base.dtypes import parse_dtype
from jaxnpu._src.base.spelling import parse_shape, parse_slices, printable
from jaxnpu._src.cli import options
from jaxnpu._src.cli.output import save_figure
from jaxnpu._src.io.save_load import save
from jaxnpu._src.io.writers import holds_many
from jaxnpu._src.plot.plan import plan as draw_plan
from jaxnpu._src.random.devices import ASCEND_950, device_spec, parse_device
from jaxnpu._src.random.plan import Launch, SlicePlan, slice_plan
from jaxnpu._src.views.view import View

# Each distribution's default type, and the library's names for the options that it takes.
_DISTRIBUTIONS = {
    "uniform": ("float32", {"low": "minval", "high": "maxval"}),
    "normal": ("float32", {"mean": "mean", "std": "std"}),
    "exponential": ("float32", {"rate": "rate"}),
    "randint": ("int32", {"low": "minval", "high": "maxval"}),
    "bernoulli": ("bool", {"p": "p"}),
}
_MOST_ELEMENTS = 2**30
_MOST_BLOCKS = 8


def random(
    distribution: Annotated[str, Argument(help=f"One of {', '.join(_DISTRIBUTIONS)}.")],
    shape: Annotated[str, Argument(help="The shape of the whole tensor.")],
    seed: Annotated[int, Option(help="The seed, up to 64 bits.")],
    device: Annotated[
        str, Option(metavar="NAME", help="A device such as 910B or A100, or threefry for JAX's stream.")
    ] = "Ascend950",
    offset: Annotated[int, Option(help="The Philox generator's offset.")] = 0,
    dtype: options.DTypeOption = None,
    window: Annotated[str | None, Option(help="The part to draw, such as 0:4,100:108.")] = None,
    low: Annotated[str | None, Option(metavar="NUMBER", help="For uniform and randint. Default: 0.")] = None,
    high: Annotated[
        str | None, Option(metavar="NUMBER", help="For uniform (default: 1) and randint.")
    ] = None,
    mean: Annotated[float | None, Option(help="For normal. Default: 0.")] = None,
    std: Annotated[float | None, Option(help="For normal. Default: 1.")] = None,
    rate: Annotated[float | None, Option(help="For exponential. Default: 1.")] = None,
    p: Annotated[float | None, Option("--p", help="For bernoulli. Default: 0.5.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Save the values instead of printing them.")
    ] = None,
    plot: options.PlotOption = None,
) -> None:
    """Print or save a random draw, or a window of it, and show its slice plan."""
    distribution = distribution.lower()
    if distribution not in _DISTRIBUTIONS:
        raise ValueError(f"unknown distribution {distribution!r}; they are {', '.join(_DISTRIBUTIONS)}")
    element, sizes = parse_dtype(dtype or _DISTRIBUTIONS[distribution][0]), parse_shape(shape)
    arguments = _arguments(distribution, element, low=low, high=high, mean=mean, std=std, rate=rate, p=p)
    part = None if window is None else parse_slices(window)
    if View.whole(sizes).indexed(part or ())[0].size > _MOST_ELEMENTS:
        raise ValueError(f"that is more than {_MOST_ELEMENTS} values; draw a part with --window")
    if out:
        holds_many(out)
    if plot and device.lower() != "threefry" and not device_spec(parse_device(device)).grid:
        raise ValueError(f"--plot draws the slice plan, and the {device} has none")
    values, notes = _draw(
        distribution, device, seed, offset, element, {**arguments, "shape": sizes, "window": part}
    )
    if plot:
        save_figure(draw_plan(slice_plan(sizes, element)), plot)
    if out:
        save(out, values)
        print(printable(f"wrote {out}: {values.dtype} {values.shape}"))
    else:
        print(np.array2string(values, separator=", ", threshold=256, floatmode="unique"))
    print(*notes, sep="\n")


def _arguments(distribution: str, dtype: np.dtype, **options: str | float | None) -> dict[str, Any]:
    names = _DISTRIBUTIONS[distribution][1]
    given = {name: value for name, value in options.items() if value is not None}
    if foreign := given.keys() - names.keys():
        raise ValueError(f"{distribution} takes --{' and --'.join(names)}, not --{min(foreign)}")
    if distribution == "bernoulli":
        if dtype != np.bool_:
            raise ValueError(f"bernoulli draws booleans, not {dtype}")
        return {"p": 0.5} | given
    if distribution == "randint" and "high" not in given:
        raise ValueError("randint needs --high")
    number = int if distribution == "randint" else float
    try:
        arguments = {names[name]: number(value) for name, value in given.items()}
    except ValueError:
        raise ValueError(
            f"--low and --high must be {'whole ' * (number is int)}numbers, got {given}"
        ) from None
    return {"dtype": dtype} | ({"minval": 0} if distribution == "randint" else {}) | arguments


def _draw(
    distribution: str, device: str, seed: int, offset: int, dtype: np.dtype, arguments: dict[str, Any]
) -> tuple[np.ndarray, list[str]]:
    import jax

    from jaxnpu._src.random.philox.generator import Philox
    from jaxnpu._src.random.philox.streams import stream_of
    from jaxnpu._src.random.threefry import distributions as threefry

    jax.config.update("jax_enable_x64", dtype.itemsize == 8)
    if device.lower() == "threefry":
        plan = slice_plan(arguments["shape"], dtype)
        if offset or arguments.keys() & {"mean", "std", "rate"}:
            raise ValueError("threefry, as jax.random, takes no --offset, --mean, --std or --rate")
        key = np.array(divmod(Philox(seed).seed, 2**32), np.uint32)
        return np.asarray(getattr(threefry, distribution)(key, **arguments)), _plan_lines(plan, [])
    values, after = getattr(Philox(seed, offset, device), distribution)(**arguments)
    if not device_spec(after.device).grid or (distribution == "bernoulli" and after.device == ASCEND_950):
        lines = ["slice plan: none, since this kernel is never split"]
    else:
        plan = slice_plan(arguments["shape"], dtype)
        bounds = arguments.get("minval"), arguments.get("maxval")
        lanes = stream_of(after.device).integers(*bounds, dtype).lanes if distribution == "randint" else 4
        lines = _plan_lines(plan, plan.launch(device, lanes=lanes))
    return np.asarray(values), [*lines, f"next offset: {after.offset}"]


def _plan_lines(plan: SlicePlan, launches: Sequence[Launch]) -> list[str]:
    lines = [f"slice plan: {len(plan)} block{'s' * (len(plan) > 1)}"]
    for at, block in enumerate(plan[:_MOST_BLOCKS]):
        lines.append(f"  {block.numel} elements from {block.offset}")
        if launches:
            lines[-1] += "; grid {}, {} threads, counter offset {}".format(*launches[at])
    return lines + [f"  and {len(plan) - _MOST_BLOCKS} more"] * (len(plan) > _MOST_BLOCKS)
