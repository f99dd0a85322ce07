"""Packed sequences and recurrent layers."""
