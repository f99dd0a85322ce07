"""The causes that lie in a kernel's arithmetic, and not in how its bytes were read.

Each search looks at a `Scope` (`scope.py`): the whole comparison, or one region of it (`parts.py`). It fits
a `Fault` to a sample of the values, and `fault.py` proves that on all of them.
"""
