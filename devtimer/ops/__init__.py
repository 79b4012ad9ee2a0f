"""What each operator costs in torch, NumPy, CuPy, dpnp and JAX. Needs the `ops` extra."""

from ._registry import register
from ._result import Result
from ._results import Results
from ._runner import run

__all__ = ["Result", "Results", "register", "run"]
