"""The Philox streams of Ascend and NVIDIA devices.

A draw has two halves. Its *mapping* says which words of the cipher each element gets (`mappings.py`). Its
*transform* turns those words into a value (`transforms.py` and `integers.py`; on the 910B, `dsa.py`).

`generator.py` has the public class. It asks `planning.py` for a `PlannedDraw`, which looks up the device's
mapping and transform in the table of `streams.py`.
"""
