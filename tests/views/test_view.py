"""The view algebra beside PyTorch's, refusals included. No data is read, so thousands of cases are quick."""

import itertools
import random

import numpy as np
import pytest

import jaxnpu as npu
from jaxnpu._src.views import strides
from jaxnpu._src.views.box import find_box
from jaxnpu._src.views.view import View
from tests.support import needs_torch


def random_view(rng):
    shape = tuple(rng.choice([0, 1, 1, 2, 2, 3, 4, 6]) for _ in range(rng.randint(0, 4)))
    if rng.random() < 0.5:
        return View(shape, tuple(rng.choice([0, 1, 2, 3, 4, 6, 12]) for _ in shape), rng.randint(0, 3))
    return View.whole(shape).permute(
        rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.5 else range(len(shape))
    )


def random_call(rng, shape):
    def some(low=-4, high=4):
        return rng.randint(low, high)

    def part():
        bounds = slice(
            rng.choice([None, some()]), rng.choice([None, some()]), rng.choice([None, 1, 2, 3, -1])
        )
        return rng.choice([some(), bounds, bounds, None])

    index = [part() for _ in range(some(0, 3))]
    if rng.random() < 0.3:
        index.insert(some(0, 3), ...)
    factored = [n for size in shape for n in rng.choice([[size], [1, size], [2, size // 2]])]
    if factored and rng.random() < 0.6:
        at = rng.randrange(len(factored))
        factored[at : at + 2] = [-1]
    return rng.choice(
        [
            ("view", (tuple(factored),)),
            ("view", (tuple(factored),)),
            ("permute", (tuple(some(-2, 2) for _ in shape),)),
            ("transpose", (some(), some())),
            ("narrow", (some(-2, 2), some(), some(-1, 3))),
            ("select", (some(), some())),
            ("squeeze", rng.choice([(), (some(),), ((some(-2, 2), some(-2, 2)),)])),
            ("unsqueeze", (some(),)),
            ("expand", (tuple(rng.choice([n, n, -1, 3, 0]) for n in (1,) * some(0, 2) + shape),)),
            ("unfold", (some(-2, 2), some(-1, 3), some(0, 3))),
            ("diagonal", (some(), some(-2, 2), some(-2, 2))),
            ("__getitem__", (tuple(index),)),
            ("as_strided", ((some(0, 3), some(1, 3)), (some(-1, 200), some(0, 3)))),
        ]
    )


def test_strides_offsets_and_refusals_are_pytorchs():
    torch = needs_torch()
    rng, ours, theirs, refused = random.Random(0), npu.zeros(2000), torch.zeros(2000), 0
    for _ in range(20000):
        view = random_view(rng)
        t, peer = ours.as_strided(*view), theirs.as_strided(*view)
        method, arguments = random_call(rng, view.shape)
        try:
            peer = getattr(peer, method)(*arguments)
            np.empty(peer.shape)  # PyTorch expands a scalar to negative sizes
        except (RuntimeError, IndexError, ValueError):
            refused += 1
            with pytest.raises((ValueError, IndexError)):
                print(view, method, arguments, getattr(t, method)(*arguments).shape)
            continue
        t = getattr(t, method)(*arguments)
        assert (t.shape, t.strides, t.offset, t.is_contiguous()) == (
            peer.shape,
            peer.stride(),
            peer.storage_offset(),
            peer.is_contiguous(),
        ), (view, method, arguments)
        assert t.data is ours.data
    assert 4000 < refused < 12000


def test_preserved_strides_are_pytorchs():
    torch = needs_torch()
    rng, base = random.Random(1), torch.zeros(2000)
    for view in (random_view(rng) for _ in range(3000)):
        assert strides.preserved_strides(view) == torch.empty_like(base.as_strided(*view)).stride(), view


def test_an_axis_with_no_elements_counts_as_one_in_new_strides():
    peer = needs_torch().zeros(2, 0, 3)
    assert npu.empty_like(npu.zeros((2, 0, 3))).strides == peer.stride() == (3, 3, 1)


def places(view):
    return [view.offset + int(np.dot(i, view.strides)) for i in itertools.product(*map(range, view.shape))]


def test_overlap_is_exact():
    rng = random.Random(2)
    for view in (random_view(rng) for _ in range(2000)):
        assert strides.overlaps_itself(view) == (len(set(places(view))) < view.size), view


def test_a_box_holds_the_views_elements():
    rng, base, boxes = random.Random(3), (6, 12, 6), 0
    for view in (random_view(rng) for _ in range(2000)):
        if view.size and view.span < 400 and (found := find_box(view, base)):
            box, starts = found
            grid = np.arange(432).reshape(box.grid)
            cut = grid[
                tuple(
                    slice(at, at + n, step) for at, n, step in zip(starts, box.extent, box.steps, strict=True)
                )
            ]
            cut = cut.reshape([box.varying[axis] for axis in box.order]).transpose(np.argsort(box.order))
            assert np.broadcast_to(cut, view.shape).ravel().tolist() == places(view)
            boxes += 1
    assert boxes > 500
