"""Processes that stay alive from test to test, and run each test's function as the ranks of a new job."""

import contextlib
import importlib
import multiprocessing
import os
import traceback
import warnings
from datetime import timedelta

PATIENCE = 300  # seconds, after which a test counts as hung
DIED = "the process died"


def join(rank, size, file, backend="hccl", **options):
    import torch.distributed as dist

    options.setdefault("timeout", timedelta(seconds=2 * PATIENCE))
    dist.init_process_group(
        backend, store=dist.FileStore(str(file), size), rank=rank, world_size=size, **options
    )


def serve(rank, pipe):
    os.environ["ASCEND_RT_VISIBLE_DEVICES"] = "0,1,2"
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"  # for PyTorch's own gloo, which would use the host's name
    from jaxnpu.torch_device import install

    install("910B", refusals="error")
    import torch
    import torch.distributed as dist

    torch.set_num_threads(1)
    torch.npu.set_device(rank)
    torch.npu.config.allow_internal_format = True
    warnings.simplefilter("ignore")
    while True:
        module, name, arguments, size, file = pipe.recv()
        try:
            if file:
                join(rank, size, file)
            torch.manual_seed(0)
            getattr(importlib.import_module(module), name)(**arguments)
        except BaseException:  # as pytest's own failures are
            pipe.send(traceback.format_exc())
        else:
            pipe.send(None)
        if dist.is_initialized():
            dist.destroy_process_group()


class Ranks:
    def __init__(self):
        # The server imports PyTorch once for all of them.
        self.context = multiprocessing.get_context("forkserver")
        self.context.set_forkserver_preload(["torch"])
        self.processes = []
        self.pipes = []

    def run(self, function, arguments_by_rank, file):
        """For each rank, its traceback or None. Without a file for the store, the function makes the job."""
        size = len(arguments_by_rank)
        while len(self.pipes) < size:
            self._start_one()
        for pipe, arguments in zip(self.pipes, arguments_by_rank, strict=False):
            pipe.send((function.__module__, function.__name__, arguments, size, file))
        return [self._outcome(pipe) for pipe in self.pipes[:size]]

    def stop(self):
        for process in self.processes:
            process.kill()
            process.join()
        self.processes.clear()
        self.pipes.clear()

    def _start_one(self):
        ours, theirs = self.context.Pipe()
        process = self.context.Process(target=serve, args=(len(self.pipes), theirs), daemon=True)
        process.start()
        theirs.close()
        self.processes.append(process)
        self.pipes.append(ours)

    def _outcome(self, pipe):
        with contextlib.suppress(EOFError, ConnectionError):
            return pipe.recv() if pipe.poll(PATIENCE) else "the process hangs"
        return DIED
