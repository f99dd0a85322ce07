"""Which tensor of one side of a comparison goes with which of the other.

Two checkpoints are paired by name, and a tensor that only one of them has is a failure. Any other files
must hold one tensor each. Two lone tensors are a pair whatever their names. `sides.py` opens the files.
"""

from dataclasses import dataclass
from typing import NamedTuple

from jaxnpu._src.io.contents import Contents, StoredTensor, reasons_for_others
from jaxnpu._src.io.kinds.raw import WrongLengthError
from jaxnpu._src.io.sides import OpenSide


class Pair(NamedTuple):
    """A tensor to judge, and the golden one that it is compared with."""

    actual: StoredTensor
    expected: StoredTensor


@dataclass(frozen=True)
class Pairing:
    """What to compare.

    Attributes:
      pairs: the pairs by name. A lone pair that was not matched by name is under None, unless items fail.
      failures: the reason for each item that fails without being compared.
      notes: lines about items that do not decide the verdict.
      misfit: set if a headerless side has the wrong length, and was read flat.
    """

    pairs: dict[str | None, Pair]
    failures: dict[str, str]
    notes: list[str]
    misfit: WrongLengthError | None


def pair_up(actual: OpenSide, expected: OpenSide) -> Pairing:
    """Pairs the tensors of two files, and accounts for every item that is in no pair."""
    ours = actual.contents
    golden = expected.contents
    names = list(dict.fromkeys([*golden.names, *ours.names]))
    if not names:
        raise ValueError(f"neither {actual.path} nor {expected.path} holds a tensor")
    notes = _notes("actual", ours, other=golden) + _notes("expected", golden, other=ours)
    failures = _unreadable("actual", ours) | _unreadable("expected", golden) | _unequal_others(ours, golden)

    pairs: dict[str | None, Pair] = {}
    # With just two tensors in all, the user means those to be compared, even under different names.
    are_two_lone_tensors = len(names) == 2 and len(ours.names) + len(golden.names) == 2
    if ours.is_checkpoint and golden.is_checkpoint and not are_two_lone_tensors:
        for name in names:
            if name in failures:
                continue
            if name in ours.tensors and name in golden.tensors:
                pairs[name] = Pair(ours.tensors[name], golden.tensors[name])
            else:
                side = "expected" if name in golden.tensors else "actual"
                failures[name] = f"only the {side} side has this tensor"
    elif not failures:
        pairs[None] = Pair(actual.only_tensor(), expected.only_tensor())
    elif ours.tensors and golden.tensors:
        golden_name = next(iter(golden.tensors))  # which tells its report from those of the failures
        pairs[golden_name] = Pair(actual.only_tensor(), expected.only_tensor())
    return Pairing(pairs, failures, notes, misfit=actual.misfit or expected.misfit)


def _notes(side: str, contents: Contents, *, other: Contents) -> list[str]:
    """Lists a side's notes, and those of its items that are no tensors and that the other side lacks."""
    notes = [f"{name} on the {side} side: {note}" for name, note in contents.notes.items()]
    unmatched = {name: item for name, item in contents.others.items() if name not in other.others}
    for name, reason in reasons_for_others(unmatched).items():
        notes.append(f"{name} on the {side} side is not compared: {reason}")
    return notes


def _unreadable(side: str, contents: Contents) -> dict[str, str]:
    """Gives a failure for each tensor that a side has skipped."""
    return {
        name: f"not compared, since the {side} side cannot be read: {reason}"
        for name, reason in contents.skipped.items()
    }


def _unequal_others(actual: Contents, expected: Contents) -> dict[str, str]:
    """Gives a failure for each item that is no tensor, and has different values on the two sides."""
    failures = {}
    for name, golden in expected.others.items():
        if name not in actual.others:
            continue
        ours = actual.others[name]
        if ours != golden and repr(ours) != repr(golden):  # NaN is unequal to itself
            failures[name] = f"it is no tensor, and is {ours!r:.80}, not {golden!r:.80}"
    return failures
