"""An artifact as a C header and source that need only the CUDA driver."""

from warpyard.launcher.export.choice import with_wisdom
from warpyard.launcher.export.files import Exported, export_c

__all__ = ["Exported", "export_c", "with_wisdom"]
