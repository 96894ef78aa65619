"""Python source to a program. The syntax tree is interpreted: constants are computed, and all else is recorded."""

from .kernel import Attributes, translate
from .translated import Translated, inline

__all__ = ["Attributes", "Translated", "inline", "translate"]
