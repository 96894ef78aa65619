"""The matrix product of unquantised arrays."""
