"""Every change that the device makes to PyTorch's Python names, with its reason."""

from jaxnpu._src.torch_device import generators
from jaxnpu._src.torch_device.hccl.backend import ProcessGroupHCCL, is_hccl_available
from jaxnpu._src.torch_device.patches import (
    compiling,
    cuda,
    distributed,
    indices,
    pinning,
    runtime,
    spreading,
    storages,
)
from jaxnpu._src.torch_device.patches.patch import Patch, When, wrapped
from jaxnpu._src.torch_device.standin import amp, device, profiler, streams

_FILLED = ("empty", "zeros", "ones", "full", "rand", "randn", "randint")
# The functions and methods that make a tensor, and take `device` and `pin_memory`.
_FACTORIES = (
    *(f"torch.{name}" for name in _FILLED),
    *(f"torch.{name}_like" for name in _FILLED),
    *(f"torch.{name}" for name in ("empty_strided", "tensor", "scalar_tensor", "eye", "randperm", "normal")),
    *(f"torch.{name}" for name in ("arange", "linspace", "logspace", "tril_indices", "triu_indices")),
    *(f"torch.{name}_window" for name in ("hann", "hamming")),
    *(f"torch.Tensor.new_{name}" for name in ("empty", "zeros", "ones", "full", "tensor", "empty_strided")),
)
_GROUP = "torch.distributed.ProcessGroup"
_DDP = "torch.nn.parallel.DistributedDataParallel"

PATCHES = (
    # Memory
    Patch(
        "pinning",
        "PyTorch asks the device for an allocator of pinned memory, which Python cannot give",
        {
            "torch.Tensor.is_pinned": pinning.is_pinned,
            "torch.Tensor.pin_memory": pinning.pin_memory,
            **wrapped(pinning.factory, *_FACTORIES),
        },
    ),
    Patch(
        "storages",
        "PyTorch would make, grow and copy a storage with the device's allocator, which does not exist",
        {
            "torch.UntypedStorage.__new__": staticmethod(storages.construct),
            "torch.UntypedStorage.new": storages.on_device(storages.new),
            "torch.UntypedStorage.resize_": storages.on_device(storages.resize),
            "torch.UntypedStorage.clone": storages.on_device(storages.clone),
        },
    ),
    Patch(
        "sharing",
        "PyTorch would refuse to pass a device's tensor to another process in words that name no cause",
        {
            "torch.UntypedStorage._share_fd_cpu_": storages.on_device(storages.refuse_sharing),
            "torch.UntypedStorage._share_filename_cpu_": storages.on_device(storages.refuse_sharing),
        },
    ),
    Patch(
        "checkpoints",
        "torch_npu's checkpoints hold logical values and a note of the format, and not the device's bytes",
        {
            "torch.UntypedStorage._write_file": storages.on_device(storages.write_file),
            "torch.UntypedStorage._set_from_file": storages.on_device(storages.set_from_file),
            **wrapped(storages.to, "torch.UntypedStorage.to"),
            **wrapped(storages.get_metadata, "torch._utils.get_tensor_metadata"),
            **wrapped(storages.set_metadata, "torch._utils.set_tensor_metadata"),
        },
    ),
    # Tensors and modules
    Patch(
        "printing",
        "the operators that format a tensor would count as the program's own",
        wrapped(runtime.printed, "torch._tensor_str._tensor_str"),
    ),
    Patch(
        "tensor_types",
        "`Tensor.type` knows no `torch.npu.FloatTensor`",
        wrapped(runtime.with_type, "torch.Tensor.type"),
    ),
    Patch(
        "generators",
        "PyTorch's C++ cannot make a generator for a device that is written in Python",
        {"torch.Generator": generators.Generator},
    ),
    Patch(
        "tiled_weights",
        "torch_npu tiles some weights as a module arrives, while `jit_compile` is on",
        wrapped(runtime.with_tiled_weights, "torch.nn.Module.npu", "torch.nn.Module.to"),
    ),
    # Devices and streams
    Patch(
        "record_stream",
        "a kernel in Python cannot take a stream",
        wrapped(runtime.record_stream, "torch.Tensor.record_stream"),
    ),
    Patch(
        "accelerator",
        "`torch.accelerator` asks C++, where the device has no allocator, streams or current index",
        {f"torch._C._accelerator_{name}": function for name, function in indices.ACCELERATOR.items()},
    ),
    Patch(
        "streams",
        "PyTorch's own streams and events ask C++ too, and cannot wait for the device or time it",
        {"torch.Stream": streams.AnyStream, "torch.Event": streams.AnyEvent},
    ),
    Patch(
        "current_device",
        "PyTorch's C++ reads a bare 'npu' as npu:0, whichever device is current",
        {
            **wrapped(
                indices.on_current, "torch.tensor", "torch.as_tensor", "torch.asarray", "torch.Tensor.to"
            ),
            **wrapped(indices.on_own_device, "torch.Tensor.new", "torch.Tensor.new_tensor"),
        },
        When.SEVERAL_DEVICES,
    ),
    Patch(
        "data_parallel",
        "the copies that `nn.DataParallel` makes are written only for CUDA, and torch_npu adds its own",
        {
            "torch._C._scatter": spreading.scatter,
            "torch._C._gather": spreading.gather,
            "torch._C._broadcast_coalesced": spreading.broadcast,
            "torch.cuda.nccl.is_available": spreading.has_nccl,
        },
        When.SEVERAL_DEVICES,
    ),
    Patch(
        "backward_thread",
        "autograd has a thread only for npu:0, and the setting that does without it holds for one thread",
        wrapped(indices.on_this_thread, "torch.autograd._engine_run_backward"),
        When.SEVERAL_DEVICES,
    ),
    Patch(
        "cann_version",
        "torch_npu adds it, and programs tell the back end by it, as by `torch.version.cuda`",
        {"torch.version.cann": device.get_cann_version()},
    ),
    # Training
    Patch(
        "foreach",
        "torch_npu lets optimisers choose the `_foreach` operators only from the 910B on (utils/_optim.py)",
        wrapped(runtime.foreach_devices, "torch.optim.optimizer._get_foreach_kernels_supported_devices"),
    ),
    Patch(
        "profiler",
        "PyTorch's profiler knows no added device, and the work is the CPU's anyway",
        wrapped(runtime.profiled_as_cpu, "torch.autograd.profiler.profile.__init__"),
    ),
    Patch(
        "inductor",
        "Inductor cannot generate code for the device",
        wrapped(compiling.without_inductor, "torch._TorchCompileInductorWrapper.__call__"),
    ),
    Patch(
        "npu_backends",
        "torch_npu gives `torch.compile` back ends of its own (dynamo/__init__.py)",
        wrapped(compiling.with_npu_backends, "torch._dynamo.backends.registry:lookup_backend"),
    ),
    Patch(
        "own_frames",
        "after a graph break, Dynamo would compile the device's kernels, since they are Python code",
        wrapped(compiling.without_own_frames, "torch._dynamo.convert_frame:CatchErrorsWrapper.__call__"),
    ),
    # Several processes
    Patch(
        "hccl",
        "C++ drops the half of a back end that is written in Python, and takes gloo for a group's default",
        wrapped(distributed.register_backend, f"{_GROUP}._register_backend"),
    ),
    Patch(
        "is_hccl_available",
        "torch_npu adds it",
        {"torch.distributed.is_hccl_available": is_hccl_available},
    ),
    Patch(
        "wait_timeout",
        "the only work that Python can make for a collective refuses a timeout, even when it is over",
        wrapped(distributed.wait, "torch.distributed.Work.wait"),
    ),
    Patch(
        "coalescing",
        "HCCL can coalesce the calls of a block, and gloo, which carries its bytes here, cannot",
        {
            **wrapped(distributed.start_coalescing, f"{_GROUP}._start_coalescing"),
            **wrapped(distributed.end_coalescing, f"{_GROUP}._end_coalescing"),
        },
    ),
    Patch(
        "ddp_pinning",
        "to find unused parameters, DDP asks for pinned memory in C++",
        wrapped(distributed.pinning_for_ddp, f"{_DDP}.__init__", f"{_DDP}._set_static_graph"),
    ),
    Patch(
        "sharded_scaler",
        "FSDP's scaler would look for CUDA and turn itself off, so torch_npu gives it the npu device",
        wrapped(
            distributed.scaler_on_npu, "torch.distributed.fsdp.sharded_grad_scaler:ShardedGradScaler.__init__"
        ),
    ),
    # Programs for CUDA
    Patch(
        "cuda_arguments",
        "`transfer_to_npu` reads a CUDA device as the npu device",
        wrapped(
            cuda.on_npu,
            *_FACTORIES,
            *(f"torch.{name}_window" for name in ("bartlett", "blackman", "kaiser")),
            *(f"torch.{name}" for name in ("as_tensor", "asarray", "range", "load", "set_default_device")),
            "torch.get_device_module",
            "torch.accelerator.synchronize",  # which Dynamo calls for `torch.cuda.synchronize`
            "torch.fft.fftfreq",
            "torch.fft.rfftfreq",
            "torch.Event.__new__",
            "torch.Generator.__new__",
            "torch.UntypedStorage.__new__",
            "torch.Tensor.to",
            "torch.nn.Module.to",
            "torch.nn.Module.to_empty",
            "torch.utils._device.DeviceContext.__init__",
        ),
        When.TRANSFER,
    ),
    Patch(
        "cuda_methods",
        "`transfer_to_npu` makes `cuda()` move to the npu device",
        {
            **wrapped(cuda.to_npu, "torch.Tensor.cuda", "torch.nn.Module.cuda"),
            "torch.Tensor.is_cuda": cuda.is_cuda,
            "torch.TypedStorage.is_cuda": cuda.storage_is_cuda,
        },
        When.TRANSFER,
    ),
    Patch(
        "cuda_distributed",
        "`transfer_to_npu` reads NCCL as HCCL, and CUDA as the npu device in DDP, FSDP and device meshes",
        {
            **wrapped(
                cuda.on_hccl,
                "torch.distributed.init_process_group",
                "torch.distributed.distributed_c10d._new_group_with_tag",
            ),
            **wrapped(cuda.with_device_ids, f"{_DDP}.__init__"),
            **wrapped(
                cuda.on_npu,
                f"{_GROUP}._get_backend",
                "torch.distributed.device_mesh:DeviceMesh.__init__",
                "torch.distributed.fsdp:FullyShardedDataParallel.__init__",
                "torch.distributed.pipelining:PipelineStage.__init__",
            ),
            "torch.distributed.is_nccl_available": is_hccl_available,
            "torch.distributed.ProcessGroupNCCL": ProcessGroupHCCL,
        },
        When.TRANSFER,
    ),
    Patch(
        "cuda_module",
        "`transfer_to_npu` puts the names of `torch.npu` into `torch.cuda`",
        cuda.module_changes(),
        When.TRANSFER,
    ),
    Patch(
        "cuda_amp",
        "`transfer_to_npu` makes CUDA's mixed precision the device's",
        {
            **wrapped(cuda.on_npu, "torch.autocast.__init__"),
            "torch.cuda.amp.GradScaler": amp.GradScaler,
            "torch.cuda.amp.grad_scaler.GradScaler": amp.GradScaler,
            **{
                f"torch.cuda.{module}.{name}": getattr(amp, name)
                for module in ("amp", "amp.autocast_mode")
                for name in ("autocast", "custom_fwd", "custom_bwd")
            },
        },
        When.TRANSFER,
    ),
    Patch(
        "cuda_profiler",
        "`transfer_to_npu` puts torch_npu's profiler in the place of PyTorch's",
        {
            f"torch.profiler.{name}": getattr(profiler, name)
            for name in ("profile", "schedule", "tensorboard_trace_handler")
        },
        When.TRANSFER,
    ),
    Patch(
        "cuda_tools",
        "`transfer_to_npu` turns TorchScript and Triton off, and has PyTorch's helpers choose the device",
        {
            **wrapped(cuda.unscripted, "torch.jit.script"),
            "torch.jit.script_method": lambda method: method,  # with no warning, since PyTorch uses it too
            **wrapped(cuda.npu_graph, "torch.cuda.CUDAGraph.__new__"),
            "torch.utils._triton:has_triton": lambda: False,
            # With that package, Dynamo would compare the device's capability, which is None, with a GPU's.
            "torch.utils._triton:has_triton_package": lambda: False,
            "torch._utils._get_available_device_type": lambda: "npu",
        },
        When.TRANSFER,
    ),
)


def apply(when: When) -> None:
    for patch in PATCHES:
        if patch.when is when:
            patch.apply()
