"""Comparison of two tensors, and the diagnosis of a mismatch. Needs no JAX.

`compare.py` is the way in. It first gets a verdict (`verdict.py`), which applies a criterion (`criteria.py`)
to the differences (`errors.py`). On a failure, it goes through the table of causes (`causes.py`), whose
searches must prove what they find.

Misread bytes are sought by `wrong_*.py` and `shifts.py`, and proved by `proof.py`. The faults of a kernel's
arithmetic are sought and proved in `arithmetic/`. If no cause fits, `regions.py` says where the mismatches
lie.
"""
