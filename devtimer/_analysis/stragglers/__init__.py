"""Which rank is slow, and where.

Ranks wait for each other, so the longest span is often on a rank that is only waiting. Ranks are
therefore compared by their *own work*, which is the step without the waits.
"""

from .comparison import RankComparison, Straggler, compare

__all__ = ["RankComparison", "Straggler", "compare"]
