"""Formats, views, descriptors and chips as plain Python values. Imports no JAX."""
