"""The built-in operators, in the 23 categories of MXNet's opperf.

Importing one of these modules adds its operators to `BUILT_IN`.
"""

from .._operator import BUILT_IN
from . import arrays, elementwise, linalg, networks, sampling, training  # noqa: F401

__all__ = ["BUILT_IN"]
