"""Packed sequences, and an LSTM and a GRU with PyTorch's parameters and results."""

from jaxnpu._src.rnn.capacity import choose_capacities
from jaxnpu._src.rnn.dynamic_rnn import from_dynamic_rnn, to_dynamic_rnn
from jaxnpu._src.rnn.layers import gru, lstm, lstm_kernel
from jaxnpu._src.rnn.packed import PackedSequence
from jaxnpu._src.rnn.packing import pack_padded_sequence, pad_packed_sequence
from jaxnpu._src.rnn.sequences import pack_sequence, pad_sequence, unpack_sequence
from jaxnpu._src.rnn.steps import gru_cell, lstm_cell
from jaxnpu._src.rnn.weights import from_state_dict, init_gru, init_lstm, to_state_dict

__all__ = [
    "PackedSequence",
    "choose_capacities",
    "from_dynamic_rnn",
    "from_state_dict",
    "gru",
    "gru_cell",
    "init_gru",
    "init_lstm",
    "lstm",
    "lstm_cell",
    "lstm_kernel",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "to_dynamic_rnn",
    "to_state_dict",
    "unpack_sequence",
]
