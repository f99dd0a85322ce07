"""Plans of splits, carried out on NumPy storages and compared with slices of the values."""

import itertools

import numpy as np
import pytest

from jaxnpu._src.formats.executor import run
from jaxnpu._src.formats.table import ORIGIN_OF
from jaxnpu._src.placement.allocation import can_hold, place_new
from jaxnpu._src.placement.batches import batch_of, one_example
from jaxnpu._src.placement.descriptor import Placement
from jaxnpu._src.placement.splits import plan_join, plan_split
from tests.support import labels

TYPE = np.dtype("int32")


def cut_out(storage, cuts, position):
    """The storage of the shard that has `position[axis]` along each split axis."""
    for cut in cuts:
        runs = np.split(storage, cut.runs, cut.storage_axis)
        own = [np.split(run, cut.parts, cut.storage_axis)[position[cut.axis]] for run in runs]
        storage = np.concatenate(own, cut.storage_axis)
    return storage


def check(split):
    """Each shard's storage holds its slice of the values, and has zeros for padding."""
    whole, shard, cuts = split
    base = labels(whole.descriptor.base_sizes, TYPE)
    storage = run(whole.descriptor.recipe(), base)
    for indices in itertools.product(*(range(cut.parts) for cut in cuts)):
        position = {cut.axis: index for cut, index in zip(cuts, indices, strict=True)}
        expected = whole.view.over(base)
        for cut in cuts:
            expected = np.split(expected, cut.parts, cut.axis)[position[cut.axis]]
        own = cut_out(storage, cuts, position)
        assert own.shape == shard.descriptor.storage_sizes
        own_base = run(shard.descriptor.recipe().inverse(), own)
        np.testing.assert_array_equal(shard.view.over(own_base), expected, strict=True)
        np.testing.assert_array_equal(run(shard.descriptor.recipe(), own_base), own)


def placements(format, shape):
    """A new tensor, a batch of them as `vmap` makes it, and one example as `vmap` sees it."""
    new = place_new(shape, format, TYPE, c0=4 if "Z" in format.name and "C0_" not in format.name else None)
    return [placement for placement in (new, batch_of(new, 2), one_example(new)) if placement]


@pytest.mark.parametrize("format", ORIGIN_OF, ids=lambda format: format.name)
def test_every_format_rank_and_pair_of_axes(format):
    shapes = [(64,), (32, 64), (32, 64, 2), (32, 32, 2, 2), (32, 32, 2, 1, 2), (5, 64, 2, 2), (2, 32, 7)]
    for shape in filter(lambda shape: can_hold(format, shape), shapes):
        for whole in placements(format, shape):
            axes = range(len(whole.view.shape))
            splittable = []
            for axis in axes:
                try:
                    split = plan_split(whole, {axis: 2}, "t")
                except ValueError:
                    assert whole.view.shape[axis] < 64
                    continue
                splittable.append(axis)
                check(split)
            for pair in itertools.combinations(splittable, 2):
                split = plan_split(whole, dict.fromkeys(pair, 2), "t")
                check(split)
                assert plan_join(split.shard, dict.fromkeys(pair, 2), "t") == split


def random_view(view, rng):
    for _ in range(rng.integers(1, 4)):
        rank = len(view.shape)
        axis = int(rng.integers(rank))
        size = view.shape[axis]
        moves = [
            view.permute(rng.permutation(rank).tolist()),
            view.unsqueeze(axis),
            view.unsqueeze(axis).expand((*view.shape[:axis], 2, *view.shape[axis:])),
            view.sliced(axis, slice(int(rng.integers(min(size, 3))), None, int(rng.integers(1, 3)))),
            view.narrow(axis, 0, (size + 1) // 2),
            view.reshaped((*view.shape[:axis], 2, size // 2, *view.shape[axis + 1 :]))
            if size % 2 == 0
            else None,
            view.reshaped(view.infer_shape((*view.shape[:axis], -1))),
            view.select(axis, size - 1) if rank > 1 else None,
        ]
        view = moves[rng.integers(len(moves))] or view
    return view


@pytest.mark.parametrize("plan", [plan_split, plan_join])
@pytest.mark.parametrize(
    ("format", "shape"),
    [("ND", (4, 1, 6)), ("NZ", (2, 32, 32)), ("NZ", (1, 32, 20)), ("FRACTAL_Z", (5, 32, 2, 2))],
)
def test_any_view_that_is_cut_where_it_lies(plan, format, shape):
    rng = np.random.default_rng(0)
    descriptor, whole_view = place_new(shape, format, TYPE)
    planned = 0
    for _ in range(300):
        view = random_view(whole_view, rng)
        counts = dict.fromkeys(rng.integers(len(view.shape), size=2).tolist(), 2)
        try:
            split = plan(Placement(descriptor, view), counts, "t")
        except ValueError:
            continue
        if split is not None:
            check(split)
            planned += 1
    assert planned > 20


def test_one_head_on_each_device_is_joined_along_the_columns():
    descriptor, view = place_new((5, 32), "NZ", TYPE)
    split = plan_join(Placement(descriptor, view.reshaped((5, 1, 32))), {1: 3}, "t")
    assert split.whole.descriptor.base_sizes == (5, 96)
    check(split)
