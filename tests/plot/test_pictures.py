import numpy as np
import pytest

import jaxnpu as npu
from tests.support import labels, nz_by_formula


def pixels(axes):
    return axes.images[0].get_array().filled(np.nan)


def test_layout_shows_addresses_padding_and_the_view():
    figure = npu.plot.layout(npu.zeros((15, 17), "float16", format="NZ")[2:4])
    cells, memory = pixels(figure.axes[0]), pixels(figure.axes[1])
    assert (cells.shape, cells[3, 16]) == ((16, 32), 304)
    assert np.array_equal(np.isnan(memory).ravel(), nz_by_formula(labels((15, 17)), 16).ravel() == 0)
    assert (figure.axes[0].images[0].get_alpha()[:15, 0] == 1).nonzero()[0].tolist() == [2, 3]
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("shape", "format"),
    [((), None), ((5,), 51), ((2, 3, 40), "NZ"), ((2, 20, 3, 5), "5HD"), ((3000, 1001), "NZ")],
)
def test_any_layout_is_drawn_in_bounded_size(shape, format):
    figure = npu.plot.layout(npu.zeros(shape, "int8", format=format))
    assert max(pixels(figure.axes[0]).shape) <= 256
    assert figure._repr_png_()


@pytest.mark.parametrize(
    ("shape", "format", "drawn", "cell", "index"),
    [
        ((20, 18, 3, 3), "FRACTAL_Z", (32, 32), (19, 17), (19, 17, 0, 0)),
        ((128, 64, 1, 1), "FRACTAL_Z", (68, 64), (-1, 17), (127, 17, 0, 0)),
        ((1, 3, 224, 224), "NC1HWC0", (68, 16), (-1, 2), (0, 2, 223, 223)),
        ((384, 1536), "NZ", (68, 68), (-2, 31), (382, 31)),
        ((2, 20, 2, 3, 5), "NDC1HWC0", (15, 32), (7, 19), (0, 19, 0, 1, 2)),
    ],
)
def test_the_plane_that_the_format_tiles_is_drawn(shape, format, drawn, cell, index):
    t, x = npu.zeros(shape, "float16", format=format), np.zeros(shape, np.float16)
    x[index] = 1
    cells = pixels(npu.plot.layout(t).axes[0])
    assert (cells.shape, cells[cell]) == (drawn, npu.to_physical(x, format).argmax())
    assert f"orange {np.nanmax(cells):,.0f}" in t._repr_html_()
    assert "<details>" in t._repr_html_()


def test_plan():
    bars = npu.plot.plan(npu.random.slice_plan((2**30 + 1,), "float32")).axes[0].patches
    assert [(bar.get_x(), bar.get_width()) for bar in bars] == [
        (0, 2**29),
        (2**29, 2**28),
        (3 * 2**28, 2**28 + 1),
    ]
    assert len(npu.plot.plan(npu.random.slice_plan((2**40,), "float32")).axes[0].patches) == 16


def test_packing():
    sequences, lanes = npu.plot.packing(npu.rnn.pack_sequence([[1, 2, 3], [4], [5, 6]])).axes
    assert np.isfinite(pixels(sequences)).sum(axis=1).tolist() == [3, 2, 1]
    assert pixels(lanes).tolist() == [[0, 0, 0], [1, 1, 2]]


def test_errors():
    expected = np.ones((400, 300), np.float32)
    actual = expected.copy()
    actual[32:48, 16:32] = 2
    counts = pixels(npu.plot.errors(npu.compare(actual, expected)).axes[0])
    assert (counts.shape, counts[2, 1], counts.sum()) == ((25, 19), 256, 256)
    with pytest.raises(ValueError, match="no error map"):
        npu.plot.errors(npu.compare(actual[1:], expected))
