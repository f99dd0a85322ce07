"""Reads the two data files: `derived.tsv`, which `tools/support_table` writes, and `facts.toml`.

Each opens with the meaning of its fields. Where a fact speaks, it replaces what was derived.
"""

import functools
import tomllib
from collections import defaultdict
from dataclasses import dataclass, replace
from importlib import resources
from typing import Any

TYPES = (
    *("bool", "uint8", "int8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)
COVERED_CHIPS = ("910B", "910_93", "950", "310P")
MOST_AXES = 8  # the usual limit, and the only one that the script looks for

# What the aclnn implementation does with one type.
PASSES = "y"
REFUSED = "n"
ON_CPU = "c"
GOES_LEGACY = "l"
UNKNOWN = "?"


@dataclass(frozen=True)
class Checks:
    """What an overload's aclnn implementation accepts on one chip.

    Attributes:
      letters: an outcome for each of `TYPES`.
      most_axes: the limit on the rank of its first data argument, if one was seen.
    """

    letters: str = UNKNOWN * len(TYPES)
    most_axes: int | None = None
    source: str = ""

    def outcome(self, dtype: str | None) -> str:
        if dtype not in TYPES:
            return UNKNOWN
        return self.letters[TYPES.index(dtype)]


@dataclass(frozen=True)
class Through:
    """The overload that another is certain to reach with its data, in all types but `except_for`."""

    overload: str
    source: str = ""
    except_for: tuple[str, ...] = ()


@dataclass(frozen=True)
class Row:
    """All that is known of an overload.

    Attributes:
      route: which implementations the card has: "aclnn", "legacy", "both", "own", "composite" or "cpu".
      takes_tiles: whether tiled arguments reach the aclnn implementation.
      data: the arguments whose type the checks are about.
      plain: the checks by chip, for plain formats. `tiled` has those for a tiled weight.
      through: what answers for an overload that has no checks of its own.
      allocates: whether this is one of the factories that all others end in.
      prefers_legacy: whether it takes its legacy kernel while `allow_internal_format` is on.
    """

    route: str
    takes_tiles: bool
    data: tuple[str, ...]
    plain: dict[str, Checks]
    tiled: dict[str, Checks]
    through: Through | None = None
    allocates: bool = False
    prefers_legacy: bool = False


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text()


@functools.cache
def _lines() -> list[str]:
    return _read("derived.tsv").splitlines()


@functools.cache
def overloads() -> dict[str, str]:
    """Gives each overload's line of the derived table, unparsed, since a program needs few of them."""
    return {line.partition("\t")[0]: line for line in _lines() if not line.startswith("#")}


@functools.cache
def cann_version() -> str:
    stamp = next(line for line in _lines() if line.startswith("# CANN "))
    return stamp.removeprefix("# CANN ")


@functools.cache
def facts() -> dict[str, list[dict[str, Any]]]:
    """Gives the facts about each overload, in the file's order."""
    by_overload = defaultdict(list)
    for fact in tomllib.loads(_read("facts.toml"))["fact"]:
        for overload in fact["overloads"].split():
            by_overload[overload].append(fact)
    return dict(by_overload)


@functools.cache
def row_of(overload: str) -> Row | None:
    if overload not in overloads():
        return None
    row = parse_row(overloads()[overload])
    for fact in facts().get(overload, []):
        row = _with_fact(row, fact)
    return row


def parse_row(line: str) -> Row:
    _, route, *rest = line.split("\t")
    if route.startswith("as:"):
        return Row("composite", False, (), {}, {}, through=Through(route.removeprefix("as:")))
    data = tuple(rest[0].split()) if rest else ()
    plain = {}
    if len(rest) > 1:
        *cells, source = rest[1:]
        for chip, cell in zip(COVERED_CHIPS, cells, strict=True):
            if cell != "=":
                limit = cell[len(TYPES) :]
                checks = Checks(cell[: len(TYPES)], int(limit) if limit else None, source)
            plain[chip] = checks
    return Row(route.removesuffix("+tiles"), route.endswith("+tiles"), data, plain, {})


def _with_fact(row: Row, fact: dict[str, Any]) -> Row:
    row = replace(
        row,
        data=tuple(fact["data"].split()) if "data" in fact else row.data,
        allocates=fact.get("allocates", row.allocates),
        prefers_legacy=fact.get("prefers_legacy", row.prefers_legacy),
    )
    if "through" in fact:
        except_for = tuple(fact.get("unknown", "").split())
        return replace(row, through=Through(fact["through"], fact["source"], except_for))
    outcomes = {"passes": PASSES, "refused": REFUSED, "cpu": ON_CPU, "unknown": UNKNOWN}
    letters = dict.fromkeys(TYPES, outcomes[fact["otherwise"]])
    for key, letter in outcomes.items():
        letters |= dict.fromkeys(fact.get(key, "").split(), letter)
    checks = Checks("".join(letters.values()), fact.get("most_axes"), fact["source"])
    chips = fact["chips"].split() if "chips" in fact else COVERED_CHIPS
    if fact.get("tiled"):
        return replace(row, tiled=row.tiled | dict.fromkeys(chips, checks))
    return replace(row, plain=row.plain | dict.fromkeys(chips, checks))
