"""The aliases in jaxnpu's signatures, for annotating code that passes their values on."""

from jaxnpu._src.accuracy.criteria import Criterion
from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.base.dtypes import DTypeLike
from jaxnpu._src.base.shapes import ShapeLike
from jaxnpu._src.formats.ids import FormatLike
from jaxnpu._src.placement.chips import ChipLike
from jaxnpu._src.placement.copies import MemoryFormat
from jaxnpu._src.quant.mx import Rounding
from jaxnpu._src.random.devices import DeviceLike
from jaxnpu._src.random.window import WindowLike
from jaxnpu._src.rnn.calls import Gradient
from jaxnpu._src.rnn.dynamic_rnn import GateOrder
from jaxnpu._src.rnn.rows import PackedLayout
from jaxnpu._src.rnn.weights import Params, ParamsLike

__all__ = [
    "ArrayLike",
    "ChipLike",
    "Criterion",
    "DTypeLike",
    "DeviceLike",
    "FormatLike",
    "GateOrder",
    "Gradient",
    "MemoryFormat",
    "PackedLayout",
    "Params",
    "ParamsLike",
    "Rounding",
    "ShapeLike",
    "WindowLike",
]
