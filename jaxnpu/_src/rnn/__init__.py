"""Packed sequences and recurrent layers.

A call of `lstm` or `gru` goes down through these modules:

    layers     the public functions
    calls      checks the arguments, and tells the kinds of input apart
    network    the compiled programs: moves tokens into lanes, as `schedule` says, and stacks the layers
    engine     the loop over time for one layer and direction, and its gradient
    cells      the arithmetic of one step

Shapes are written with T steps, B sequences, K lanes, L layers and D directions. I is the size of an input,
and H that of the state. An LSTM with a projection has a narrower h, which the shapes still call H.
"""
