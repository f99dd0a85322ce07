"""The packed LSTM and GRU beside PyTorch and Flax. Name workloads to run only those.

PyTorch runs in a process of its own, which takes turns with this one. Both use CUDA if they find it.
"""

import argparse
import functools
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from harness import against, medians, print_machine, print_table


@dataclass(frozen=True)
class Workload:
    batch: int
    steps: int
    features: int
    hidden: int
    spread: str
    targets: tuple[float, float]  # over PyTorch's packed LSTM: forward, and with gradients
    layers: int = 1
    directions: int = 1
    cell: str = "LSTM"
    dtype: str = "float32"

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(0)
        lengths = {
            "uniform": rng.integers(1, self.steps + 1, self.batch),
            "log-normal": np.clip(rng.lognormal(np.log(30), 0.8, self.batch), 1, self.steps).astype(int),
            "full": np.full(self.batch, self.steps),
        }[self.spread]
        lengths[0] = self.steps
        return rng.standard_normal((self.steps, self.batch, self.features), np.float32), lengths


WORKLOADS = {
    "A": Workload(32, 100, 128, 256, "uniform", (1.2, 2.6)),
    "B": Workload(64, 200, 256, 256, "log-normal", (1.2, 3), layers=2, directions=2),
    "C": Workload(8, 500, 64, 64, "uniform", (4, 10)),
    "D": Workload(1, 200, 128, 128, "full", (1.2, 1.2)),
    "E": Workload(32, 100, 128, 256, "full", (0.85, 0.85)),
}


@functools.cache
def torch_run(w: Workload, packed: bool, gradients: bool) -> Callable[[], None]:
    import torch

    device, (x, lengths) = "cuda" if torch.cuda.is_available() else "cpu", w.data()
    model = getattr(torch.nn, w.cell)(w.features, w.hidden, w.layers, bidirectional=w.directions == 2)
    model, x = (item.to(device, getattr(torch, w.dtype)) for item in (model, torch.from_numpy(x)))
    x = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False) if packed else x
    leaf = (x.data if packed else x).requires_grad_(gradients)

    def run() -> None:
        with torch.set_grad_enabled(gradients):
            y = model(x)[0]
            if gradients:
                torch.autograd.grad((y.data if packed else y).square().sum(), [leaf, *model.parameters()])
        if device == "cuda":
            torch.cuda.synchronize()

    return run


def serve_torch(pipe: Connection) -> None:
    while request := pipe.recv():
        pipe.send(torch_run(*request)())


@dataclass
class Compiled:
    run: Callable[[], object]
    seconds: float
    megabytes: float


def compiled(forward: Callable[..., Any], gradients: bool, *arguments: Any) -> Compiled:
    """`forward` takes the weights and the inputs first. Its time to compile includes tracing."""
    import jax

    loss = jax.grad(lambda *arguments: (forward(*arguments) ** 2).sum(), argnums=(0, 1))
    jax.clear_caches()
    start = time.perf_counter()
    program = jax.jit(loss if gradients else forward).lower(*arguments).compile()
    seconds, memory = time.perf_counter() - start, program.memory_analysis()
    megabytes = (memory.temp_size_in_bytes + memory.output_size_in_bytes) / 1e6
    return Compiled(lambda: jax.block_until_ready(program(*arguments)), seconds, megabytes)


def ours(w: Workload, gradients: bool, layout: str = "compact") -> Compiled:
    import jax

    import jaxnpu as npu

    init, layer = (npu.rnn.init_lstm, npu.rnn.lstm) if w.cell == "LSTM" else (npu.rnn.init_gru, npu.rnn.gru)
    options = {"num_layers": w.layers, "bidirectional": w.directions == 2, "dtype": w.dtype}
    params, (x, lengths) = init(jax.random.key(0), w.features, w.hidden, **options), w.data()
    packed = npu.rnn.pack_padded_sequence(x.astype(w.dtype), lengths, layout=layout)

    def forward(params: Any, data: Any, packed: Any) -> Any:
        return layer(params, packed.replace(data=data))[0].data

    return compiled(forward, gradients, params, packed.data, packed)


def flax(w: Workload, gradients: bool) -> Compiled:
    import jax
    from flax import linen

    class Model(linen.Module):
        @linen.compact
        def __call__(self, x: Any, lengths: Any) -> Any:
            for _ in range(w.layers):
                rnns = [
                    linen.RNN(linen.OptimizedLSTMCell(w.hidden), time_major=True) for _ in range(w.directions)
                ]
                layer = linen.Bidirectional(*rnns, time_major=True) if w.directions == 2 else rnns[0]
                x = layer(x, seq_lengths=lengths)
            return x

    x, lengths = map(jax.numpy.asarray, w.data())
    return compiled(Model().apply, gradients, Model().init(jax.random.key(0), x, lengths), x, lengths)


def roofline(w: Workload, gradients: bool) -> Callable[[], object]:
    """The real tokens' products as large matmuls, three times over with gradients."""
    import jax

    tokens, widths = int(w.data()[1].sum()), [w.features] + [w.directions * w.hidden] * (w.layers - 1)
    ones, gates = functools.partial(jax.numpy.ones, dtype=w.dtype), 4 if w.cell == "LSTM" else 3
    pairs = [(ones((tokens, n + w.hidden)), ones((n + w.hidden, gates * w.hidden))) for n in widths]
    repeats = w.directions * (3 if gradients else 1)
    return lambda: [(a @ b).block_until_ready().shape for a, b in pairs * repeats]


def ask(pipe: Connection, *request: object) -> None:
    pipe.send(request)
    pipe.recv()


def speed_rows(names: list[str], pipe: Connection) -> Iterator[list[str]]:
    for gradients in (False, True):
        for name in names:
            w = WORKLOADS[name]
            mine, peer = ours(w, gradients), flax(w, gradients)
            work = {"ours": mine.run, "npu": ours(w, gradients, "npu").run, "flax": peer.run}
            work |= {
                packed: functools.partial(ask, pipe, w, packed == "packed", gradients)
                for packed in ("packed", "padded")
            }
            times = medians(work | {"roofline": roofline(w, gradients)}, 5 if name == "B" else 15)
            ratio = {key: value / times["ours"] for key, value in times.items()}
            yield [
                f"{name} {'with gradients' if gradients else 'forward'}",
                f"{times['ours'] * 1e3:.1f}",
                against(ratio["packed"], w.targets[gradients]),
                f"{ratio['padded']:.2f}",
                against(ratio["flax"], 1.7) if name in "ABC" else f"{ratio['flax']:.2f}",
                f"{ratio['roofline']:.0%}",
                f"{ratio['npu']:.2f}",
                against(mine.seconds, 3, at_most=True),
                f"{mine.megabytes:.0f} / {peer.megabytes:.0f}",
            ]


def variant_rows(names: list[str], pipe: Connection) -> Iterator[list[str]]:
    for label, changes in (("GRU", {"cell": "GRU"}), ("LSTM in bfloat16", {"dtype": "bfloat16"})):
        for name in sorted(set(names) & set("ADE")):
            w, row = replace(WORKLOADS[name], **changes), [f"{label}, {name}"]
            for gradients in (False, True):
                peer = functools.partial(ask, pipe, w, True, gradients)
                times = medians(
                    {"ours": ours(w, gradients).run, "peer": peer, "top": roofline(w, gradients)}, 5
                )
                row += [f"{times['peer'] / times['ours']:.2f}", f"{times['top'] / times['ours']:.0%}"]
            yield row


def split_rows(pipe: Connection) -> Iterator[list[str]]:
    """Workload E unpacked, whole and with half of the batch on each of two host devices.

    XLA runs the small products of one loop on one core, so only a second loop keeps another core busy.
    """
    import jax
    from jax.sharding import AxisType, NamedSharding, PartitionSpec

    import jaxnpu as npu

    def forward(params: Any, x: Any) -> Any:
        return npu.rnn.lstm(params, x)[0]

    w = WORKLOADS["E"]
    arguments = npu.rnn.init_lstm(jax.random.key(0), w.features, w.hidden), w.data()[0]
    mesh = jax.make_mesh((2,), ("batch",), (AxisType.Auto,), devices=jax.devices("cpu"))
    specs = PartitionSpec(), PartitionSpec(None, "batch")
    in_halves = jax.shard_map(forward, mesh=mesh, in_specs=specs, out_specs=specs[1])
    whole = jax.device_put(arguments, jax.devices("cpu")[0])
    halves = jax.device_put(arguments, tuple(NamedSharding(mesh, spec) for spec in specs))
    for gradients in (False, True):
        work = {
            "whole": compiled(forward, gradients, *whole).run,
            "halves": compiled(in_halves, gradients, *halves).run,
            "torch": functools.partial(ask, pipe, w, False, gradients),
        }
        times = medians(work, 15)
        ratios = [f"{times['torch'] / times[key]:.2f}" for key in ("whole", "halves")]
        yield ["With gradients" if gradients else "Forward", *ratios]


def scaling_rows() -> Iterator[list[object]]:
    w = WORKLOADS["A"]
    for name, scaled in (
        ("A", w),
        ("10 x steps", replace(w, steps=1000)),
        ("10 x batch", replace(w, batch=320)),
    ):
        tokens, result = int(scaled.data()[1].sum()), ours(scaled, gradients=True)
        yield [name, tokens, f"{result.seconds:.2f}", f"{result.megabytes * 1e3 / tokens:.1f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    names = parser.parse_args().workloads
    os.environ["JAX_NUM_CPU_DEVICES"] = "2"  # for `split_rows`, and read when JAX is imported
    near, far = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=serve_torch, args=(far,), daemon=True).start()
    print_machine("jax", "torch", "flax")
    header = ["Workload", "ms", "Over torch packed (target)", "Over torch padded", "Over Flax (target)"]
    header += ["Of the roofline", "Time in NPU layout", "Compile, s (target)", "MB, ours / Flax"]
    print_table(header, speed_rows(names, near))
    header = ["Forward, over torch packed", "Of the roofline", "With gradients", "Of the roofline"]
    print_table(["Layer", *header], variant_rows(names, near))
    if "E" in names:
        print_table(["E unpacked, over torch", "One host device", "Two host devices"], split_rows(near))
    print_table(["With gradients", "Tokens", "Compile, s", "kB per token"], scaling_rows())
