"""The passes that take a translated program to one that only needs printing. Each has a file of its own."""

from .order import PASSES, run_passes
from .shortage import register_shortage

__all__ = ["PASSES", "register_shortage", "run_passes"]
