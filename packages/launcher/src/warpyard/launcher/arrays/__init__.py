"""Arrays of other libraries, seen as addresses, and a minimal one of our own."""

from .array import Array, empty, to_device, to_numpy, zeros
from .views import View, is_array, view_of

__all__ = ["Array", "View", "empty", "is_array", "to_device", "to_numpy", "view_of", "zeros"]
