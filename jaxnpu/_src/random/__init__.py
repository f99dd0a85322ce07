"""Random numbers: the slice plan, the two ciphers and their distributions.

Both ciphers turn a key and a counter into random bits, so any element of a tensor can be drawn alone once
its counter is known. A draw goes through these files:

- `plan.py` cuts the tensor into the blocks that a device would draw one after the other.
- `coverage.py` checks the blocks, and numbers the elements.
- `window.py` picks the part that the caller asked for, and computes the number of each element in it.
- `threefry/` or `philox/` turns each number into random bits, and those into a value.

A *word* is 32 bits throughout. `uint64.py` counts in pairs of them, so that counters need no x64 mode.
"""
