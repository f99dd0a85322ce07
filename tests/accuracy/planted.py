"""Faults of every kind, planted in seeded goldens with no code of the package.

A planter takes a golden in float64, the type of the output and a generator. It gives the faulty values, or
None if the fault does not suit that shape or type.
"""

import ml_dtypes
import numpy as np

from tests.support import nz_by_formula

FLOATS = [np.dtype(dtype) for dtype in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]
CRITERIA = ["cann", "cann_relative", "msprobe", "torch_npu", "exact"]


def random_shape(rng, rank):
    leading = rng.choice([1, 2, 3, 5], max(0, rank - 2))
    rows = rng.choice([4, 7, 16, 33, 48], min(1, rank - 1))
    columns = rng.choice([64, 100, 257, 1000] if rank == 1 else [10, 17, 32, 50])
    return tuple(int(size) for size in (*leading, *rows, columns))


def random_golden(rng, shape):
    """Values as a product, a ReLU, a sigmoid or an exponential gives them."""
    x = rng.standard_normal(shape)
    return [x, 8 * x, np.maximum(x, 0), 1 / (1 + np.exp(-x)), np.exp(x)][rng.integers(5)]


def with_rounding_noise(x, dtype, rng):
    """Stores values with an error of about one last place, or of the several that a float32 sum leaves."""
    eps = float(ml_dtypes.finfo(dtype).eps) * (4 if dtype.itemsize > 2 else 0.4)
    return (x * (1 + eps * rng.standard_normal(x.shape))).astype(dtype)


def random_region(rng, shape):
    """The tail of the last axis, of the rows or of both, or the last index of the first axis."""
    columns = slice(shape[-1] // 4 * 2, None)
    if len(shape) == 1:
        return (columns,)
    rows = slice(shape[-2] // 4 * 2, None)
    choices = [(..., columns), (..., rows, slice(None)), (..., rows, columns), (slice(-1, None),)]
    return choices[rng.integers(4 if len(shape) > 2 else 3)]


def _per_line(x, rng, low, high):
    shape = [x.shape[-1:], (*x.shape[:-1], 1), (*x.shape[-2:-1], 1)][rng.integers(3)]
    return rng.uniform(low, high, shape)


def unwritten(x, dtype, rng):
    return np.full_like(x, rng.choice([0, np.nan, np.inf, -1, 7.5]))


def scale(x, dtype, rng):
    return x * rng.choice([-1, 2, 0.5, 128**-0.5, 8, rng.uniform(1.1, 3)])


def scale_by_line(x, dtype, rng):
    return x * _per_line(x, rng, 0.3, 3) if x.ndim > 1 else None


def offset(x, dtype, rng):
    return x + rng.choice([-1, 1]) * rng.uniform(0.5, 2) * x.std()


def offset_by_line(x, dtype, rng):
    return x + _per_line(x, rng, -2, 2) * x.std() if x.ndim > 1 else None


def saturation(x, dtype, rng):
    low, high = np.quantile(x[x != 0], [rng.uniform(0.2, 0.4), rng.uniform(0.5, 0.7)])
    return np.clip(x, *[(low, None), (None, high), (low, high)][rng.integers(3)])


def precision(x, dtype, rng):
    narrower = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
    narrower += [np.float16, ml_dtypes.bfloat16] * (dtype.itemsize > 2)
    return x.astype(narrower[rng.integers(len(narrower))]).astype(np.float64)


def order(x, dtype, rng):
    axis = rng.choice([axis for axis, size in enumerate(x.shape) if size > 1])
    size = x.shape[axis]
    halves = np.append(np.arange(0, size, 2), np.arange(1, size, 2))
    orders = [np.arange(size)[::-1]] + [halves, np.argsort(halves)] * (size % 2 == 0 and size > 2)
    return x.take(orders[rng.integers(len(orders))], axis)


def repeat(x, dtype, rng):
    axis = rng.choice([axis for axis, size in enumerate(x.shape) if size > 1])
    size = x.shape[axis]
    block = max(1, size // 4)
    source, target = block * rng.choice(size // block, 2, replace=False)
    stale = np.arange(size)
    stale[target : target + block] = stale[source : source + block]
    return x.take(stale if rng.random() < 0.7 else np.arange(size) % block, axis)


def tiled_by_blocks(x, height, c0=16):
    """The flat buffer that has each block of rows of each matrix in FRACTAL_NZ."""
    matrices = x.reshape(-1, *x.shape[-2:])
    blocks = [matrix[top : top + height] for matrix in matrices for top in range(0, len(matrix), height)]
    return np.concatenate([nz_by_formula(block, c0).ravel() for block in blocks])


def layout(x, dtype, rng):
    if x.ndim < 2 or x.shape[-2] <= 32 or x.shape[-1] <= 16:
        return None
    return tiled_by_blocks(x, 32)[: x.size].reshape(x.shape)


def pitch(x, dtype, rng):
    if x.ndim < 2:
        return None
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, 3)])
    return padded.ravel()[: x.size].reshape(x.shape)


def shift(x, dtype, rng):
    return np.roll(x, rng.choice([-3, -1, 1, 2]), axis=-1)


ANYWHERE = {  # the faults that may hold in a region only
    "unwritten": [unwritten],
    "scale": [scale, scale_by_line],
    "offset": [offset, offset_by_line],
    "saturation": [saturation],
    "precision": [precision],
    "order": [order],
}
PLANTERS = ANYWHERE | {"repeat": [repeat], "layout": [layout], "pitch": [pitch], "shift": [shift]}


def plant(kind, dtype, rank, rng, *, is_noisy=True):
    """Gives an output with a fault of this kind and rounding noise on top, and its golden. Or else None."""
    exact = random_golden(rng, random_shape(rng, rank))
    region = random_region(rng, exact.shape) if kind in ANYWHERE and rng.random() < 0.4 else ...
    planters = PLANTERS[kind]
    values = planters[rng.integers(len(planters))](exact[region], dtype, rng)
    if values is None:
        return None
    faulty = exact.copy()
    faulty[region] = values
    actual = with_rounding_noise(faulty, dtype, rng) if is_noisy else faulty.astype(dtype)
    if kind == "unwritten":  # nothing was computed there
        actual[region] = values
    return actual, exact.astype(dtype)


def causeless_pair(rng):
    """Gives an output that is unrelated to its golden, or has only noise in it."""
    dtype = FLOATS[rng.integers(4)]
    shape = random_shape(rng, rng.integers(1, 5)) if rng.random() < 0.7 else tuple(rng.integers(2, 7, 2))
    exact = random_golden(rng, shape)
    noise = rng.standard_normal(shape)
    # From noise that barely fails, which a fitted number could mend, to noise that drowns the values.
    level = max(float(ml_dtypes.finfo(dtype).eps), 2**-13) * 2 ** rng.uniform(-1, rng.choice([3, 10]))
    choices = [
        random_golden(rng, shape),
        noise * 10.0 ** rng.integers(-5, 3),
        rng.permuted(exact),
        exact + level * noise,
        exact * (1 + level * noise),
        exact * (1 + level * rng.uniform(-2, 2, shape)),
        exact + noise * (rng.random(shape) < 0.05),
    ]
    return choices[rng.integers(len(choices))].astype(dtype), exact.astype(dtype)
