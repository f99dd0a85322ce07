"""What a program has done on the device: its operators, casts and warnings, for the report at exit."""

import collections
import warnings
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxnpu._src.base import caller
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.torch_device.settings import SETTINGS


class CastSite(NamedTuple):
    """A line of the user's code that casts from one format to another."""

    line: str
    old: Format
    new: Format


@dataclass
class CastTotal:
    calls: int = 0
    nbytes: int = 0


@dataclass
class Record:
    """Everything that the report says.

    Attributes:
      modelled: the calls of each operator that is modelled.
      on_cpu: the calls of each operator that is not.
      casts: what each site has cast.
      warnings: each message once, in order. Only the keys count.
    """

    # Not Counters: a new name in one runs Python code, at which another thread could come in between.
    modelled: dict[str, int] = field(default_factory=lambda: collections.defaultdict(int))
    on_cpu: dict[str, int] = field(default_factory=lambda: collections.defaultdict(int))
    casts: dict[CastSite, CastTotal] = field(default_factory=lambda: collections.defaultdict(CastTotal))
    warnings: dict[str, None] = field(default_factory=dict)


RECORD = Record()


def count_modelled(name: str) -> None:
    RECORD.modelled[name] += 1


def count_unmodelled(name: str, reason: str = "") -> None:
    """Counts a call that is about to run on the CPU, or refuses it in strict mode."""
    if SETTINGS.strict:
        raise NotImplementedError(
            f"{name} is not modelled{reason}, and strict mode is on. Without it, this runs on the CPU"
        )
    RECORD.on_cpu[name] += 1


def count_cast(old: Format, new: Format, nbytes: int) -> None:
    _, line = caller.caller(SETTINGS.torch_folder)
    total = RECORD.casts[CastSite(line, old, new)]
    total.calls += 1
    total.nbytes += nbytes


def warn(message: str) -> None:
    """Warns at the user's line, and again in the report."""
    RECORD.warnings[message] = None
    caller.warn(message, SETTINGS.torch_folder)


def keep_warnings_for_the_report() -> None:
    """The package's warnings are still raised, for filters and tests to see, but not printed as they come."""
    show = warnings.showwarning

    def kept(message: Warning | str, category: type[Warning], *place: Any, **options: Any) -> None:
        if issubclass(category, caller.NpuWarning):
            RECORD.warnings[str(message)] = None
        else:
            show(message, category, *place, **options)

    warnings.showwarning = kept
