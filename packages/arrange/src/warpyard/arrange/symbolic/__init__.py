"""Symbols, tensors and meta-operations: what an arrangement works with."""
