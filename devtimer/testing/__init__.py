"""For testing adapters, and programs that use devtimer."""

from ._conformance import BackendConformance
from ._simulated import SimulatedDevice

__all__ = ["BackendConformance", "SimulatedDevice"]
