"""Low-bit weights: quantising, the packed format, and the matrix product that reads it."""
