"""What a package needs to give `devtimer run` the steps and phases of another framework."""

from ._frameworks.protocol import Framework, PhaseLog
from ._patches import Patches

__all__ = ["Framework", "Patches", "PhaseLog"]
