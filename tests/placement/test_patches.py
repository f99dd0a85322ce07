"""Plans of patches for random views, carried out in NumPy, beside NumPy's own indexing."""

import itertools

import numpy as np
import pytest

from jaxnpu._src.base.shapes import ceil_div
from jaxnpu._src.formats.executor import run
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.placement.descriptor import Placement, exact_descriptor
from jaxnpu._src.placement.patches import plan_patches
from jaxnpu._src.views.view import View
from tests.support import labels

RANKS = {"ND": 3, "NZ": 3, "FRACTAL_NZ_C0_4": 4, "5HD": 4, "FRACTAL_Z": 4, "NDC1HWC0": 5, "FRACTAL_Z_3D": 5}


def random_view(rng, shape):
    """Reshapes, slices and permutes a base, or lays any strides over it."""
    view = View.whole(shape)
    if rng.random() < 0.2:
        strides = tuple(int(stride) for stride in rng.choice([0, 1, 2, 3, *view.strides], 3))
        strided = View((2, 3, 4), strides, int(rng.integers(5)))
        return strided if strided.offset + strided.span <= view.size else view
    if rng.random() < 0.4:
        width = rng.choice([size for size in range(1, 200) if view.size % size == 0])
        view = View.whole((view.size // int(width), int(width)))
    for axis, size in enumerate(view.shape):
        if rng.random() < 0.4:
            start, last = sorted(rng.integers(size, size=2).tolist())
            view = view.sliced(axis, slice(start, last + 1, int(rng.choice([1, 1, 2]))))
    return view.permute(rng.permutation(len(view.shape)).tolist())


def read(patches, storage, offset, arrays):
    grid = patches.grid
    positions = np.ravel(
        offset + sum(a * axis.stride for a, axis in zip(arrays, patches.indexed, strict=True))
    )
    steps = itertools.product(*(np.arange(size) * stride for size, stride in patches.walked))
    positions = np.add.outer(positions, [sum(each) for each in steps]).ravel()

    untiling = patches.tiling.inverse()
    tiled = []
    crops = []
    for position in positions:
        starts = list(np.unravel_index(position, grid.base))
        margins = [0] * len(starts)
        if grid.cut is not None:
            start = aligned = starts[grid.cut]
            span = patches.tiling.shape[patches.cut_axis]
            if span > 1:
                aligned = min(
                    start // grid.c0 * grid.c0, ceil_div(grid.base[grid.cut], grid.c0) * grid.c0 - span
                )
            margins[grid.cut] = start - aligned
            starts[grid.cut : grid.cut + 1] = divmod(aligned, grid.c0)
        tiled.append(storage.reshape(grid.shape)[box([starts[axis] for axis in grid.order], patches.shape)])
        crops.append(box(margins, patches.arranging.sizes[1:]))
    values = [patch[crop] for patch, crop in zip(run(untiling, np.stack(tiled)), crops, strict=True)]
    return run(patches.arranging.inverse(), np.stack(values))


def box(starts, sizes):
    return tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))


@pytest.mark.parametrize("format", RANKS)
def test_the_patches_hold_what_is_picked(format):
    rng = np.random.default_rng(0)
    for _ in range(100):
        rank = RANKS[format] if "NZ" not in format else rng.integers(1, RANKS[format] + 1)
        sizes = [1, 2, 3, 4, 18, 32] if rank < 4 else [1, 1, 2, 2, 3, 18]
        base = labels(tuple(rng.choice(sizes, rank).tolist()), np.int32)
        descriptor = exact_descriptor(base.shape, Layout.parse(format), base.dtype)
        view = random_view(rng, base.shape)
        indices = [rng.integers(size, size=(2, 1)) if rng.random() < 0.3 else None for size in view.shape]

        patches = plan_patches(
            Placement(descriptor, view), tuple(None if i is None else i.shape for i in indices)
        )
        arrays = [index for index in indices if index is not None]
        got = read(patches, run(descriptor.recipe(), base), view.offset, arrays)
        expected = view.over(base)[tuple(slice(None) if index is None else index for index in indices)]
        np.testing.assert_array_equal(got, expected, strict=True)
