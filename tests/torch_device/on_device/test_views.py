"""Work on a view of a tiled tensor: it moves what the view touches, and writes nothing else."""

import ctypes

import numpy as np
import pytest
import torch
from torch_npu import Format, get_npu_format, npu_format_cast

import jaxnpu as npu
from jaxnpu._src.torch_device.tiling import Tiles

pytestmark = pytest.mark.usefixtures("internal_formats")
DIRT = 0x5A
# Of a tensor [2, 5, 64, 50]. Up to 1,000 elements are moved one by one, and more with all the tiles.
VIEWS = {
    "an element": lambda t: t[1, 2, 33, 17],
    "a row": lambda t: t[1, 4, 5],
    "a column": lambda t: t[0, :, :, 49],
    "the most that is small": lambda t: t[1, 2, 3:23],
    "the least that is large": lambda t: t.view(-1)[77:1078],
    "every other column": lambda t: t.mT[:, :, ::2],
    "everything, permuted": lambda t: t.permute(3, 1, 0, 2),
    "nothing": lambda t: t[:, 2:2],
    "a row's bytes": lambda t: t.view(torch.uint8)[1, 4, 5, 3:-2],
    "half of the bytes": lambda t: t.view(torch.uint8)[..., 1::2],
    "a row in pairs": lambda t: t.view(WIDER[t.element_size()])[1, 4, 5, 1:],
}
WIDER = {1: torch.int16, 2: torch.int32, 4: torch.int64, 8: torch.complex128}


def storage_bytes(t):
    """The device's own memory, which NumPy can write to."""
    storage = t.untyped_storage()
    return np.frombuffer((ctypes.c_uint8 * storage.nbytes()).from_address(storage.data_ptr()), np.uint8)


def with_dirty_padding(values, format):
    """The bytes of a storage in `format`, with `DIRT` wherever it holds no element."""
    words = values.view(torch.uint8).numpy().view(f"u{values.element_size()}")
    is_element = npu.to_physical(np.ones_like(words), format) == 1
    dirt = np.full(words.itemsize, DIRT, np.uint8).view(words.dtype)
    return np.where(is_element, npu.to_physical(words, format), dirt).view(np.uint8).ravel()


def random_values(dtype):
    """Whole numbers, whose bytes make no NaN in any type."""
    return torch.randint(1, 100, (2, 5, 64, 50), generator=torch.Generator().manual_seed(0)).to(dtype)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize(
    ("format", "dtype"),
    [
        (Format.FRACTAL_NZ, torch.int8),
        (Format.FRACTAL_NZ, torch.bfloat16),
        (Format.FRACTAL_NZ, torch.float32),
        (Format.NC1HWC0, torch.float16),
        (Format.FRACTAL_Z, torch.int32),
    ],
    ids=str,
)
def test_a_write_changes_only_its_own_bytes(view, format, dtype):
    expected = random_values(dtype)
    t = npu_format_cast(expected.npu(), format)
    assert get_npu_format(t) == format
    storage_bytes(t)[:] = with_dirty_padding(expected, format.name)
    assert torch.equal(view(t).cpu(), view(expected))
    for each in (t, expected):
        view(each).mul_(2)
    assert np.array_equal(storage_bytes(t), with_dirty_padding(expected, format.name))
    for each in (t, expected):
        view(each).copy_(torch.tensor(3))
    assert np.array_equal(storage_bytes(t), with_dirty_padding(expected, format.name))


@pytest.mark.parametrize(("count", "is_small"), [(1000, True), (1001, False)])
def test_only_a_large_view_untiles_everything(count, is_small, monkeypatch):
    t = npu_format_cast(random_values(torch.float32).npu(), Format.FRACTAL_NZ)
    untiled = []
    monkeypatch.setattr(Tiles, "untile", lambda *args, real=Tiles.untile: untiled.append(real(*args)))
    part = t.view(-1)[:count]
    part.add_(1)
    part.expand(99, -1).sum()
    part.clone()
    assert len(untiled) == (0 if is_small else 3)


def test_views_of_one_storage_meet_in_one_call_as_on_the_cpu():
    expected = random_values(torch.float32)
    t = npu_format_cast(expected.npu(), Format.FRACTAL_NZ)
    for each in (t, expected):
        torch.add(each[0, 0, 1], each[1, 1, 2], out=each[0, 0, 1])
        each[1, 0].mul_(each[0, 0, 1])
        torch._foreach_add_([each[0, 1, 1], each[0, 1, :, 7]], 1)
        with pytest.raises(RuntimeError, match="single memory location"):
            each[0, 0, 0, 1:].add_(each[0, 0, 0, :-1])
    assert torch.equal(t.cpu(), expected)


@pytest.mark.parametrize("rows", [slice(3, 23), slice(3, 24)], ids=["small", "large"])
def test_derivatives_and_maps_of_a_view(rows):
    def loss(t):
        return t[1, 2, rows].sin().sum()

    def transformed(t):
        mapped = torch.vmap(lambda part: part[rows].sin())(t[1])
        return torch.func.grad(loss)(t), torch.func.jvp(loss, (t,), (t,))[1], mapped

    x = random_values(torch.float32)
    got = transformed(npu_format_cast(x.npu(), Format.FRACTAL_NZ))
    torch.testing.assert_close(got, transformed(x), check_device=False)
