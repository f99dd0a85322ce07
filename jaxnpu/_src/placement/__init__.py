"""Descriptors, chips, and where each operation leaves its result. No decision here needs an array."""
