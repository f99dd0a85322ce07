"""Encodings of quantised values."""
