"""Replacements for the parts of PyTorch that cannot serve a device written in Python."""
