"""What users subclass, decorate and call."""

from ..translate import Attributes, inline
from .instance import InstantiatedScript
from .schedules import autotune
from .script import Class, Script

__all__ = ["Attributes", "Class", "InstantiatedScript", "Script", "autotune", "inline"]
