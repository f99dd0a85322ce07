import numpy as np

from tests.ops.cases import Case, normal
from tests.support import needs_torch


def stacked(steps):
    return [needs_torch().stack(parts) for parts in zip(*steps, strict=True)]


def lstm_step(sums, c):
    """(h, c, i, j, f, o, tanh c)"""
    i, f, _, o = sums.sigmoid().chunk(4, -1)
    j = sums.tanh().chunk(4, -1)[2]
    c = f * c + i * j
    return o * c.tanh(), c, *(each.detach() for each in (i, j, f, o, c.tanh()))


def lstm(input, weight, bias, seq_mask, h, c, train, flag_seq, direction, **_):
    h, c = h.view(h.shape[-2:]), c.view(c.shape[-2:])
    steps = [None] * len(input)
    for t in sorted(range(len(input)), reverse=direction):
        new_h, new_c, *gates, _ = lstm_step(needs_torch().cat([input[t], h], 1) @ weight + bias, c)
        share = seq_mask[t] if flag_seq else 1
        h = share * new_h + (1 - share) * h
        c = share * new_c + (1 - share) * c
        written = [gate * (1 if train else np.nan) for gate in (*gates, c.detach().tanh())]
        steps[t] = (share * new_h, h, c, *written)
    return stacked(steps)


def lstm_cell(input, w_ih, w_hh, h, c, b_ih=0, b_hh=0):
    h, c, *gates = lstm_step(input @ w_ih + h @ w_hh + b_ih + b_hh, c)
    return h[None], h, c, *(gate[None] for gate in gates)


def gru(input, hx, weight_input, weight_hidden, bias_input, bias_hidden, **_):
    h = hx[0]
    steps = []
    for x in input:
        reset_x, update_x, new_x = (x @ weight_input + bias_input).chunk(3, -1)
        reset_h, update_h, new_h = (h @ weight_hidden + bias_hidden).chunk(3, -1)
        reset = (reset_x + reset_h).sigmoid()
        update = (update_x + update_h).sigmoid()
        new = (new_x + reset * new_h).tanh()
        h = (1 - update) * new + update * h
        steps.append((h, h, *(gate.detach() for gate in (update, reset, new, new_h))))
    return stacked(steps)


def half(*shape, seed=0):
    return normal(*shape, dtype="float16", seed=seed) / 2


UNREAD = {"has_biases": True, "num_layers": 1, "dropout": 0.0, "bidirectional": False, "batch_first": False}
LSTM = UNREAD | {
    "input": half(5, 3, 2),
    "weight": half(8, 24),
    "bias": half(24),
    "seq_mask": np.float16(half(5, 3, 6) > 0),
    "h": half(1, 3, 6),
    "c": half(1, 3, 6, seed=1),
    "train": True,
    "flag_seq": False,
    "direction": False,
}
CELL = {
    "input": half(3, 2),
    "w_ih": half(2, 24),
    "w_hh": half(6, 24),
    "h": half(3, 6),
    "c": half(3, 6, seed=1),
}
BIASES = {"b_ih": half(24), "b_hh": half(24, seed=1)}
GRU = UNREAD | {
    "input": half(5, 3, 2),
    "hx": half(1, 3, 6),
    "weight_input": half(2, 18),
    "weight_hidden": half(6, 18),
    "bias_input": half(18),
    "bias_hidden": half(18, seed=1),
    "seq_length": np.int32([1, 2, 3]),
    "train": True,
}
OF_LSTM = ("input", "weight", "bias", "h", "c")
OF_GRU = ("input", "hx", "weight_input", "weight_hidden", "bias_input", "bias_hidden")
CASES = [
    Case("lstm", LSTM, lstm, OF_LSTM),
    Case("lstm in reverse", LSTM | {"direction": True, "train": False}, lstm, is_slow=True),
    Case("lstm with a mask", LSTM | {"flag_seq": True, "h": half(3, 6)}, lstm, OF_LSTM, is_slow=True),
    Case("lstm in reverse with a mask", LSTM | {"flag_seq": True, "direction": True}, lstm, is_slow=True),
    Case("lstm_cell", CELL | BIASES, lstm_cell, (*CELL, *BIASES)),
    Case("lstm_cell without biases", CELL | {"input": np.float32(CELL["input"])}, lstm_cell, is_slow=True),
    Case("gru", GRU, gru, OF_GRU),
    Case("gru with a float32 bias", GRU | {"bias_input": np.float32(half(18))}, gru, is_slow=True),
]
