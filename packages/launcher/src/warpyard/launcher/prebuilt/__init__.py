"""Kernels that were compiled elsewhere: artifacts and plain PTX."""
