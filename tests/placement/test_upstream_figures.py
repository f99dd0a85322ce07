"""Replays torch_npu's descriptors, and what its device tests assert."""

import collections
import copy
import itertools
import math
import operator
import warnings

import jax
import numpy as np
import pytest

import jaxnpu as npu
from tests.support import figures, labels, needs_torch


def describe(case):
    for step in case["steps"]:
        if step["op"] in ("empty", "empty_with_format"):
            t = npu.empty(step["shape"], case["dtype"], format=step.get("format"))
        elif step["op"] == "empty_strided":
            t = npu.empty_strided(step["shape"], step["strides"], case["dtype"])
        elif step["op"] == "as_strided":
            t = t.as_strided(step["shape"], step["strides"], step["offset"])
        else:
            assert step["op"] == "resize_"
            t = npu.resize(t, step["shape"])
    return t


def record(case):
    try:
        with jax.enable_x64(case["dtype"] == "int64"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            t = jax.eval_shape(lambda: describe(case))
    except ValueError:
        return None
    assert t.data.shape == t.storage_sizes
    fields = (t.shape, t.strides, t.base_sizes, t.base.strides, t.storage_sizes)
    names = ("sizes", "strides", "base_sizes", "base_strides", "storage_sizes")
    numbers = {
        "offset": t.offset,
        "origin_format": t.origin_format,
        "npu_format": t.format,
        "nbytes": t.nbytes,
    }
    return dict(zip(names, map(list, fields), strict=True)) | numbers


def test_descriptor_rules():
    outcomes = collections.Counter()
    for case in figures("descriptor_rules"):
        ours, theirs = record(case), case["result"]
        itemsize = np.dtype(case["dtype"]).itemsize
        if ours == (theirs if "sizes" in theirs else None):
            outcomes["same"] += 1
        elif ours is None:
            assert len(theirs["sizes"]) > (4 if theirs["npu_format"] in (3, 4) else 5), case
            outcomes["drops axes, so refused"] += 1
        elif math.prod(theirs["storage_sizes"]) * itemsize != theirs["nbytes"]:
            assert (ours["strides"], ours["nbytes"]) == (theirs["strides"], theirs["nbytes"])
            outcomes["overlaps, so true storage recorded"] += 1
        else:
            assert (itemsize, ours["storage_sizes"][-1], theirs["storage_sizes"][-1]) == (1, 32, 16), case
            assert {name for name in ours if ours[name] != theirs[name]} == {"storage_sizes", "nbytes"}
            outcomes["one-byte C0"] += 1
    assert outcomes == {
        "same": 138,
        "drops axes, so refused": 5,
        "overlaps, so true storage recorded": 1,
        "one-byte C0": 5,
    }


class Replay:
    """One current tensor, with the values that it should hold beside it as a NumPy array."""

    def __init__(self, chip, folder):
        self.chip, self.folder = chip, folder
        self.t = self.before = self.values = self.error = None

    def run(self, step):
        options = {name: value for name, value in step.items() if name not in ("op", "inplace")}
        if step["op"] == "expect":
            assert (self.error is not None) == ("error" in options), self.error
            for name, wanted in options.items():
                assert name in ("error", "error_code") or self.holds(name, wanted), (name, wanted, self.t)
            return
        assert self.error is None
        self.before = self.t
        try:
            self.t = self.apply(step["op"], **options)
        except ValueError as error:
            self.error = error

    def fill(self, shape, dtype, start=0):
        return np.asarray(npu.tensor((labels(shape) + start) % 101, dtype=dtype))

    def apply(self, op, shape=None, **o):
        t, chip = self.t, self.chip
        if op in ("view", "reshape", "transpose", "select", "as_strided"):
            arguments = [value for value in (shape, *o.pop("dims", ()), *o.values()) if value is not None]
            self.values = getattr(needs_torch().tensor(self.values.astype("f4")), op)(*arguments).numpy()
            return getattr(t, op)(*arguments)
        match op:
            case "new":
                self.values = self.fill(shape, o["dtype"])
                return npu.tensor(self.values)
            case "format_cast":
                return npu.format_cast(t, o["format"], c0=8 if "customize_dtype" in o else None, chip=chip)
            case "clone" | "contiguous":
                return getattr(npu, op)(t, chip=chip, **o)
            case "empty_like":
                return npu.empty_like(t, memory_format=o["memory_format"] or "preserve", chip=chip)
            case "empty_strided":
                return npu.empty_strided(shape, o["strides"], o["dtype"])
            case "to_npu":
                return npu.from_torch(needs_torch().empty_strided(shape, o["strides"]))
            case "resize_":
                return npu.resize(t, shape)
            case "deepcopy":
                return copy.deepcopy(t)
            case "masked_select_out":
                x = npu.tensor(o["input_values"], dtype=t.dtype).view(o["input_shape"])
                return npu.masked_select(x, o["mask"], out=t, chip=chip)
            case "copy_":
                self.values = src = self.fill(t.shape, t.dtype, start=7)
                if o["source_format"] != "host":
                    src = npu.format_cast(npu.tensor(src), o["source_format"], chip=chip)
                return npu.copy_into(t, src, chip=chip)
            case "save_and_load":
                npu.save(self.folder / "t.safetensors", {"t": t})
                return npu.load(self.folder / "t.safetensors")["t"]
        assert op == "use_as_operand"
        for name in o["ops"]:
            compare = getattr(operator, name)
            np.testing.assert_array_equal(compare(t, 50), compare(self.values, 50))
        return t

    def holds(self, name, wanted):
        t = self.t
        if name == "format" and self.chip == "Ascend950" and t.dtype.itemsize == 4 and wanted == 29:
            return t.format == 50  # counted below
        match name:
            case "format" | "nbytes":
                return getattr(t, name) == wanted
            case "shape" | "strides":
                return list(getattr(t, name)) == wanted
            case "values_kept" | "values_equal_source":
                return np.array_equal(t, self.values)
        return {
            "values": lambda: t.tolist() == wanted,
            "format_in": lambda: t.format in wanted,
            "contiguous": lambda: t.is_contiguous() == wanted,
            "same_storage": lambda: t.data is self.before.data,
            "format_unchanged": lambda: t.format == self.before.format,
            "nbytes_at_least": lambda: t.nbytes >= wanted,
            "storage_numel_at_most": lambda: t.data.size <= wanted,
        }[name]()


def test_the_cases_that_are_not_relied_on_for_the_950():
    """They assert id 29 for float32, where upstream's source and its test of serialisation allow 50."""
    on_950 = [case for case in figures("descriptor") if "Ascend950" in (case["chips"] or ())]
    doubtful = [
        c["test"]
        for c in on_950
        if c["steps"][0]["dtype"] == "float32" and c["steps"][-1].get("format") == 29
    ]
    assert doubtful == ["test_nd_to_nz_format_id_float32", "test_3d_nd_to_nz_float32"]


def variants(step):
    choices = [value["each_of"] if isinstance(value, dict) else [value] for value in step.values()]
    return [dict(zip(step, choice, strict=True)) for choice in itertools.product(*choices)]


@pytest.mark.parametrize("case", figures("descriptor"), ids=lambda case: case["test"])
def test_what_device_tests_assert(case, tmp_path):
    unrestricted = case["chips"] in (None, ["not Ascend950"])
    for chip in ["Ascend910A", "Ascend310P", "Ascend910B", "Ascend910_93"] if unrestricted else case["chips"]:
        for steps in itertools.product(*map(variants, case["steps"])):
            replay = Replay(chip, tmp_path)
            for step in steps:
                replay.run(step)
            assert steps[-1]["op"] == "expect"
