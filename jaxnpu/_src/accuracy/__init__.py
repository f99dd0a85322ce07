"""Comparison of two tensors, and the diagnosis of a mismatch. Needs no JAX.

`compare.py` is the way in. It first gets a verdict (`verdict.py`), which applies a criterion (`criteria.py`)
to the differences (`errors.py`). On a failure, `diagnosis.py` runs the searches for a cause (`wrong_*.py`
and `shifts.py`), each of which must prove what it finds (`proof.py`). If none does, `regions.py` says where
the mismatches lie.
"""
