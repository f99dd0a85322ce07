"""The back end "hccl", and how a process group finds it.

Python cannot override what C++ calls on a back end. So this one is gloo's, and `kernels.py` replaces the
device's kernels of the `c10d` operators, through which every call on a group goes.
"""

import os
import weakref
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from jaxnpu._src.torch_device.hccl import collectives, internals, rules
from jaxnpu._src.torch_device.hccl.deadlocks import Watch
from jaxnpu._src.torch_device.hccl.links import Link, Membership
from jaxnpu._src.torch_device.hccl.point_to_point import Post

_INTERFACES = "GLOO_SOCKET_IFNAME"
# C++ keeps only gloo's half of a back end. The other half is kept here, for as long as its group lives.
_UNATTACHED: set["ProcessGroupHCCL"] = set()
_ATTACHED: "weakref.WeakKeyDictionary[dist.ProcessGroup, ProcessGroupHCCL]" = weakref.WeakKeyDictionary()


class ProcessGroupHCCL(dist.ProcessGroupGloo):
    """The back end of one group. It listens on loopback, unless gloo's variable names an interface."""

    supports_splitting = False  # a new group makes its own connections

    class Options(internals.GlooOptions):
        """What `pg_options` takes. The settings tune a card's transport, so they change nothing here."""

        def __init__(self) -> None:
            super().__init__()
            self.hccl_config: dict[str, int | str] = {}
            self.is_high_priority_stream = False
            self.op_timeout = timedelta(seconds=10)
            self.group_id = ""

    def __init__(
        self,
        store: dist.Store,
        rank: int,
        size: int,
        options: Options | None = None,
        *,
        membership: Membership | None = None,
    ) -> None:
        options = options or self.Options()
        rules.check_config(options.hccl_config)
        super().__init__(store, rank, size, internals.gloo_options(_socket(), internals.timeout_of(options)))
        self._options = options
        self.link = Link(self, membership)
        self.post = Post(self.link)
        # Or a rank that left at once would fail one that is still connecting.
        collectives.barrier(self.link)
        _UNATTACHED.add(self)

    @property
    def options(self) -> Options:
        return self._options

    def name(self) -> str:
        return "hccl"


def _socket() -> Any:
    """Left to itself, gloo would listen on the address of the host's name."""
    interface, _, _ = os.environ.get(_INTERFACES, "").partition(",")
    if interface:
        return dist.ProcessGroupGloo.create_device(interface=interface)
    return dist.ProcessGroupGloo.create_device(hostname="127.0.0.1")


def create(request: Any, options: object) -> ProcessGroupHCCL:
    """Makes the back end of a new group. As torch_npu does, it ignores another back end's options."""
    if not isinstance(options, ProcessGroupHCCL.Options):
        options = ProcessGroupHCCL.Options()
    internals.set_timeout(options, request.timeout)
    options.group_id = request.group_id
    options.global_ranks_in_group = request.global_ranks_in_group
    return ProcessGroupHCCL(
        request.store, request.group_rank, request.group_size, options, membership=_membership(request)
    )


def _membership(request: Any) -> Membership:
    """Groups share the default group's watch, if it has one, which then sees a deadlock that spans them."""
    if not dist.is_initialized():  # this is the job's default group
        watch = Watch(request.store, request.group_rank)
        return Membership(request.group_id, range(request.group_size), watch)
    default = _ATTACHED.get(dist.group.WORLD)
    job = default.link.membership if default else None
    watch = job.watch if job else Watch(request.store, dist.get_rank())
    return Membership(request.group_id, request.global_ranks_in_group, watch)


def attach(group: dist.ProcessGroup, backend: ProcessGroupHCCL) -> None:
    _ATTACHED[group] = backend
    _UNATTACHED.discard(backend)


def has_another(group: dist.ProcessGroup) -> bool:
    """Whether the group serves the device by a back end that is not this one."""
    return group not in _ATTACHED and "npu" in internals.device_types(group)


def backend_of(group: dist.ProcessGroup) -> ProcessGroupHCCL:
    if group not in _ATTACHED:
        raise RuntimeError(
            f"this group's backend, {group.name()}, takes no tensor of the npu device; "
            'make the group with "hccl", or move the tensors to the CPU'
        )
    return _ATTACHED[group]


def is_hccl_available() -> bool:
    return "hccl" in dist.Backend.backend_list
