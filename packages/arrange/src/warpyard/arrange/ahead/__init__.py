"""Kernels built before their arguments are known: as artifacts, and as a C library on top of those."""
