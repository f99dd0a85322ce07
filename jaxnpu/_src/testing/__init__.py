"""Tools for property tests of code that takes tensors."""
