"""Low-bit weights: rounding, packing and storing them."""
