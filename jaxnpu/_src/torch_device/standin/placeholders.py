"""Classes of torch_npu that libraries name at import, in an annotation or as a base, and may never use."""

from typing import NoReturn

__all__ = ["ExternalEvent", "MemPool", "NPUGraph", "NPUPluggableAllocator"]


class _Placeholder:
    """Raises when an instance is made, also of a subclass. `feature` is what the class belongs to."""

    feature: str

    def __new__(cls, *args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(
            f"{cls.__name__} cannot be made: {cls.feature} is not modelled by jaxnpu's stand-in for torch_npu"
        )


class NPUGraph(_Placeholder):
    feature = "graph capture"


class ExternalEvent(_Placeholder):
    feature = "graph capture"


class _NPUTaskGroupHandle(_Placeholder):
    feature = "graph capture"


class NPUPluggableAllocator(_Placeholder):
    feature = "an allocator of one's own"


class MemPool(_Placeholder):
    feature = "a pool of memory"


OF_MEMORY = {"MemPool": MemPool, "NPUPluggableAllocator": NPUPluggableAllocator}
INTERNAL = {"_NPUTaskGroupHandle": _NPUTaskGroupHandle}


def _register_atb_extensions() -> None:
    """Upstream, this loads ATB's library. Here its operators are there from the start."""
