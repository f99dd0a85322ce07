"""The kinds of file that are written. Each is written whole or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from jaxnpu._src.io.contents import Contents
from jaxnpu._src.io.kinds import npy, raw, safetensors

_WRITERS = {".bin": raw.write_raw, ".npy": npy.write_npy}


def holds_many(path: Path) -> bool:
    """Whether an output file can hold several tensors. Raises if it is of no kind that is written."""
    if path.suffix.lower() not in (".safetensors", *_WRITERS):
        raise ValueError(f"cannot write {path}: the extension must be .safetensors, .npy or .bin")
    return path.suffix.lower() == ".safetensors"


def write_file(path: Path, contents: Contents, progress: Callable[[int], None] = lambda _: None) -> None:
    if holds_many(path):
        with replacing(path) as file:
            safetensors.write_safetensors(file, contents, progress)
        return
    if len(contents.tensors) != 1:
        raise ValueError(
            f"{path} holds one tensor, not {len(contents.tensors)}; choose one, or write .safetensors"
        )
    (tensor,) = contents.tensors.values()
    if not tensor.placement.is_whole:
        raise ValueError(f"{path} cannot record a view; save npu.tensor(t), or write .safetensors")
    with replacing(path) as file:
        _WRITERS[path.suffix.lower()](file, tensor.fetch())
    progress(tensor.nbytes)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete."""
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it exists and is no regular file")
    partial = target.with_name(f".jaxnpu-{secrets.token_hex(6)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
