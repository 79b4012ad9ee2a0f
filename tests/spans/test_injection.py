"""An interrupt, a signal handler or a finaliser may come at any line of a span's life."""

import random

import pytest
from injection import DISTURBANCES, LIVES, inject

# A life of up to this many lines is disturbed at every one. A longer one gets a seeded sample.
MOST_LINES = {"interrupt": 1000, "handler": 150, "finaliser": 400}


@pytest.mark.parametrize("listening", [False, True], ids=["plain", "listening"])
@pytest.mark.parametrize("disturbance", DISTURBANCES)
@pytest.mark.parametrize("life", LIVES)
def test_nothing_hangs_stays_open_or_is_lost(life, disturbance, listening):
    most = 25 if life == "first_use" else MOST_LINES[disturbance]

    def choose(lines):
        return sorted(random.Random(life).sample(lines, min(most, len(lines))))

    assert inject(life, disturbance, choose, listening) >= 20
