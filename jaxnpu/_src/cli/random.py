"""The command `random`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from typer import Argument, Option

from jaxnpu._src.base.dtypes import parse_dtype
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.base.spelling import parse_shape, parse_slices
from jaxnpu._src.cli import options
from jaxnpu._src.cli.output import print_line, save_figure
from jaxnpu._src.io.save_load import save
from jaxnpu._src.io.writers import check_extension
from jaxnpu._src.plot.plan import plan as draw_plan
from jaxnpu._src.random.devices import ASCEND_950, device_spec, parse_device
from jaxnpu._src.random.plan import Launch, SlicePlan, slice_plan
from jaxnpu._src.views.view import View


class _Distribution(NamedTuple):
    """A distribution's default type, and the library's keyword for each option that it takes."""

    default_type: str
    keywords: dict[str, str]


_DISTRIBUTIONS = {
    "uniform": _Distribution("float32", {"low": "minval", "high": "maxval"}),
    "normal": _Distribution("float32", {"mean": "mean", "std": "std"}),
    "exponential": _Distribution("float32", {"rate": "rate"}),
    "randint": _Distribution("int32", {"low": "minval", "high": "maxval"}),
    "bernoulli": _Distribution("bool", {"p": "p"}),
}
_MOST_DRAWN = 2**30  # values
_MOST_PRINTED = 256  # values, above which NumPy prints only the edges
_MOST_BLOCKS = 8  # of a slice plan, that are printed


class _Request(NamedTuple):
    """What to draw.

    Attributes:
      distribution: its name, which is that of its function in either stream.
      shape: that of the whole tensor.
      window: the part of it to draw, or None for all.
      keywords: the function's other arguments.
    """

    distribution: str
    dtype: np.dtype
    shape: Shape
    window: tuple[slice | int, ...] | None
    keywords: dict[str, Any]

    @property
    def arguments(self) -> dict[str, Any]:
        return {"shape": self.shape, "window": self.window, **self.keywords}


class _Draw(NamedTuple):
    """The values that were drawn, and the lines to print below them."""

    values: np.ndarray
    lines: list[str]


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
    element = parse_dtype(dtype or _DISTRIBUTIONS[distribution].default_type)
    sizes = parse_shape(shape)
    parameters = {"low": low, "high": high, "mean": mean, "std": std, "rate": rate, "p": p}
    keywords = _keywords(distribution, element, parameters)
    slices = None if window is None else parse_slices(window)
    request = _Request(distribution, element, shape=sizes, window=slices, keywords=keywords)
    is_threefry = device.lower() == "threefry"

    # A draw may take long, so whatever would be refused afterwards is refused first.
    drawn_view, _ = View.whole(sizes).indexed(slices or ())
    if drawn_view.size > _MOST_DRAWN:
        raise ValueError(f"that is more than {_MOST_DRAWN} values; draw a part with --window")
    if out:
        check_extension(out)
    if plot and not is_threefry and not device_spec(parse_device(device)).grid:
        raise ValueError(f"--plot draws the slice plan, and the {device} has none")

    import jax  # here, so that the other commands start without it

    jax.config.update("jax_enable_x64", element.itemsize == 8)
    if is_threefry:
        values, lines = _draw_threefry(request, seed=seed, offset=offset)
    else:
        values, lines = _draw_philox(request, device, seed=seed, offset=offset)

    if plot:
        save_figure(draw_plan(slice_plan(sizes, element)), plot)
    if out:
        save(out, values)
        print_line(f"wrote {out}: {values.dtype} {values.shape}")
    else:
        print(np.array2string(values, separator=", ", threshold=_MOST_PRINTED, floatmode="unique"))
    print(*lines, sep="\n")


def _keywords(
    distribution: str, dtype: np.dtype, parameters: dict[str, str | float | None]
) -> dict[str, Any]:
    """Turns the options that set a distribution's parameters into the keywords of its function.

    --low and --high come as text, since a float would round the bounds of 64-bit integers.
    """
    keyword_of = _DISTRIBUTIONS[distribution].keywords
    given = {option: value for option, value in parameters.items() if value is not None}
    foreign = given.keys() - keyword_of.keys()
    if foreign:
        raise ValueError(f"{distribution} takes --{' and --'.join(keyword_of)}, not --{min(foreign)}")
    if distribution == "bernoulli":
        if dtype != np.bool_:
            raise ValueError(f"bernoulli draws booleans, not {dtype}")
        return {"p": given.get("p", 0.5)}

    keywords: dict[str, Any] = {"dtype": dtype}
    is_randint = distribution == "randint"
    if is_randint:
        if "high" not in given:
            raise ValueError("randint needs --high")
        keywords["minval"] = 0
    try:
        for option, value in given.items():
            keywords[keyword_of[option]] = int(value) if is_randint else float(value)
    except ValueError:
        wanted = "whole numbers" if is_randint else "numbers"
        raise ValueError(f"--low and --high must be {wanted}, got {given}") from None
    return keywords


def _draw_threefry(request: _Request, *, seed: int, offset: int) -> _Draw:
    from jaxnpu._src.random.philox.generator import Philox
    from jaxnpu._src.random.threefry import distributions

    plan = slice_plan(request.shape, request.dtype)
    if offset or request.keywords.keys() & {"mean", "std", "rate"}:
        raise ValueError("threefry, as jax.random, takes no --offset, --mean, --std or --rate")
    # The seed is checked as for any other device. Its upper and lower half are the key, as in jax.random.key.
    halves = divmod(Philox(seed).seed, 2**32)
    key = np.array(halves, np.uint32)
    draw = getattr(distributions, request.distribution)
    values = draw(key, **request.arguments)
    return _Draw(np.asarray(values), _plan_lines(plan, launches=[]))


def _draw_philox(request: _Request, device: str, *, seed: int, offset: int) -> _Draw:
    from jaxnpu._src.random.philox.generator import Philox
    from jaxnpu._src.random.philox.streams import stream_of

    draw = getattr(Philox(seed, offset, device), request.distribution)
    values, generator = draw(**request.arguments)
    is_bernoulli_of_950 = request.distribution == "bernoulli" and generator.device == ASCEND_950
    if is_bernoulli_of_950 or not device_spec(generator.device).grid:
        lines = ["slice plan: none, since this kernel is never split"]
    else:
        plan = slice_plan(request.shape, request.dtype)
        if request.distribution == "randint":  # whose bounds decide how many random bits a value takes
            bounds = request.keywords["minval"], request.keywords["maxval"]
            lanes = stream_of(generator.device).integers(*bounds, request.dtype).lanes
            launches = plan.launch(device, lanes=lanes)
        else:
            launches = plan.launch(device)
        lines = _plan_lines(plan, launches)
    return _Draw(np.asarray(values), [*lines, f"next offset: {generator.offset}"])


def _plan_lines(plan: SlicePlan, launches: Sequence[Launch]) -> list[str]:
    """Describes the first blocks of a plan, each with its kernel's launch if there are `launches`."""
    noun = "blocks" if len(plan) > 1 else "block"
    lines = [f"slice plan: {len(plan)} {noun}"]
    for at, block in enumerate(plan[:_MOST_BLOCKS]):
        line = f"  {block.numel} elements from {block.offset}"
        if launches:
            launch = launches[at]
            line += f"; grid {launch.grid}, {launch.threads} threads, counter offset {launch.counter_offset}"
        lines.append(line)
    if len(plan) > _MOST_BLOCKS:
        lines.append(f"  and {len(plan) - _MOST_BLOCKS} more")
    return lines
