"""Kernels written in plain Triton. Importing any module here imports Triton."""
