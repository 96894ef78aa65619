"""The passes that take a translated program to one that only needs printing. Each has a file of its own."""

from .order import PASSES, run_passes

__all__ = ["PASSES", "run_passes"]
