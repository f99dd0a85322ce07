"""The kinds of file that are written. Each is written whole or not at all."""

import contextlib
import errno
import functools
import os
import secrets
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from jaxnpu._src.base.spelling import check_shape
from jaxnpu._src.io.contents import Contents
from jaxnpu._src.io.kinds import npy, raw, safetensors

_WRITERS_OF_ONE_TENSOR = {".bin": raw.write_raw, ".npy": npy.write_npy}
_DEFAULT_MODE = 0o666  # as `open` has it, before the umask
_WRITE_BITS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def check_extension(path: Path) -> None:
    """Raises if an output file is of no kind that is written."""
    if path.suffix.lower() not in (".safetensors", *_WRITERS_OF_ONE_TENSOR):
        raise ValueError(f"cannot write {path}: the extension must be .safetensors, .npy or .bin")


def holds_many(path: Path) -> bool:
    """Whether an output file can hold several tensors."""
    return path.suffix.lower() == ".safetensors"


def write_file(path: Path, contents: Contents, progress: Callable[[int], None] = lambda _: None) -> None:
    """Writes the kind of file that the extension names. `progress` is told each tensor's bytes."""
    extension = path.suffix.lower()
    if extension != ".bin":  # which records no shape
        _check_shapes(path, contents)
    check_extension(path)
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
    write = _WRITERS_OF_ONE_TENSOR[extension]
    with replacing(path) as file:
        write(file, tensor.fetch())
    progress(tensor.nbytes)


def _check_shapes(path: Path, contents: Contents) -> None:
    """Refuses to write a shape that the readers would refuse to read."""
    for name, tensor in contents.tensors.items():
        descriptor, view = tensor.placement
        shapes = {"storage": descriptor.storage_sizes, "base": descriptor.base_sizes, "view": view.shape}
        for part, shape in shapes.items():
            try:
                check_shape(shape)
            except ValueError as error:
                raise ValueError(f"cannot write the {part} of {name!r} to {path}: {error}") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Opens a file that takes the place of `path` only once it is complete.

    A symbolic link is replaced itself, since what it points to may be shared, as a cache of models is.
    """
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent.absolute()}")
    partial = path.with_name(f".jaxnpu-{secrets.token_hex(6)}.partial")
    try:
        mode = _mode_to_keep(path)
        # The mode is set from the start, so that a private file's new data is never open to others.
        opener = functools.partial(os.open, mode=mode or _DEFAULT_MODE)
        with open(partial, "xb", opener=opener) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if mode:
            partial.chmod(mode)  # creating it took the umask off
        partial.replace(path)
    except OSError as error:
        is_about_an_input = error.filename not in (None, str(partial), str(path), partial)
        if is_about_an_input:  # tensors are read while the file is written
            raise
        raise OSError(error.errno, f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _mode_to_keep(path: Path) -> int | None:
    """Gives the permissions of the file to replace, or None if there is none. Raises if it must stay."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        raise ValueError(f"cannot write {path}: it exists and is no regular file")
    if path.is_symlink():  # its target is not written, and so may well be read-only
        return stat.S_IMODE(mode) | stat.S_IWUSR
    if not mode & _WRITE_BITS or not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "it is read-only; remove it, or choose another name")
    return stat.S_IMODE(mode)
