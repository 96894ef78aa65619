"""Operators on unquantised arrays: the matrix product, attention, softmax and the norms."""
