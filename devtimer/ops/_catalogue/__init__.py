"""The built-in operators, in the 23 categories of MXNet's opperf.

Importing one of these modules adds its operators to `BUILT_IN`.
"""

from .._operator import BUILT_IN
from . import (  # noqa: F401
    arrays,
    elementwise,
    linalg,
    networks,
    pools_and_convolutions,
    sampling,
    training,
    updates_in_bulk,
)

__all__ = ["BUILT_IN"]
