"""Comparison of two tensors, and the diagnosis of a mismatch. Needs no JAX."""
