"""HCCL, Ascend's library of collectives. Gloo carries the bytes; the checks and the arithmetic are here."""
