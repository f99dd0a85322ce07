"""Which tensors of a file a conversion changes, and to what."""

from dataclasses import replace

from jaxnpu._src.io.entry import Contents, Entry
from jaxnpu._src.layout.arrangement import Arrangement
from jaxnpu._src.layout.convert import Layout
from jaxnpu._src.layout.formats import NZ_FAMILY


def converted(entry: Entry, target: Layout) -> Entry:
    """The entry in the target layout. Its axes keep the meaning that the source gave them."""
    source = entry.arrangement.layout
    axes = target.axes or (source.axes if source and source.axes != "ND" else None)
    return entry.rearranged(
        Arrangement.of_layout(replace(target, axes=axes), entry.arrangement.shape, entry.dtype)
    )


def convert_checkpoint(
    contents: Contents, names: list[str], target: Layout
) -> tuple[Contents, dict[str, str]]:
    """Converts the named tensors where it can. Also returns the reason for each that is left as it was."""
    entries, left, chosen = dict(contents.entries), {}, set(names)
    for name, entry in contents.entries.items():
        if name not in chosen:
            left[name] = "it matches no pattern"
        elif target.format in NZ_FAMILY and len(entry.arrangement.shape) < 2:
            left[name] = f"{target.format.name} needs two axes, and it has shape {entry.arrangement.shape}"
        else:
            try:
                entries[name] = converted(entry, target)
            except ValueError as error:
                left[name] = str(error)
    return replace(contents, entries=entries), left
