"""Python source to a program. The syntax tree is interpreted: constants are computed, and all else is recorded."""

from .helpers import inline
from .kernel import Attributes, translate
from .state import TooLongError
from .translated import Translated

__all__ = ["Attributes", "TooLongError", "Translated", "inline", "translate"]
