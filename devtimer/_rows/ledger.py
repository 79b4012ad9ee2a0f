"""A ledger: a list whose first item sums up the past, and whose other items are new entries.

Any thread may append an entry, and any thread may fold entries into the sum. Folding computes a
new sum on the side, and then swaps it in for the old sum and the folded entries in one step. So a
ledger needs no lock, and an interrupt can neither lose an entry nor count one twice.
"""

from __future__ import annotations

from typing import Any

Ledger = list[Any]


def swap(ledger: Ledger, taken: Ledger, replacement: Ledger) -> None:
    """Replace `taken`, a copy of the ledger's beginning, unless another fold has done so first."""
    part, old_sum, scrap = slice(len(taken)), taken[0], taken[:0]
    # The comparison and the store are one step under the GIL, since this line makes no call and
    # allocates nothing that could start the garbage collector.
    (ledger if ledger[0] is old_sum else scrap)[part] = replacement
