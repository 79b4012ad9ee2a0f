"""The paired gate's decisions, on made-up samples."""

import random

import pytest

from devtimer._benchmarking.pairs import Pairs
from devtimer._gate.evidence import Evidence

PLAIN = {"conditions": {}, "limited": None, "untimed": 0.0}


def decide(rng, factors, pairs=100, slow_share=0.0, summary=PLAIN, slow_factor=3, threshold=0.05):
    """`factors` gives the true ratio in each fresh pair of processes."""
    runs = []
    for factor in factors:
        old, new = [], []
        for _ in range(pairs):
            load, slow = rng.uniform(1, 2), slow_factor if rng.random() < slow_share else 1
            old.append(load * rng.lognormvariate(0, 0.03))
            new.append(load * factor * slow * rng.lognormvariate(0, 0.03))
        runs.append(Pairs(old, new, threshold))
        evidence = Evidence("k", runs, [PLAIN, summary])
        if evidence.is_settled:
            return evidence.finding().outcome, len(runs)
    pytest.fail("it needed more pairs of processes")


@pytest.mark.parametrize(
    ("factors", "expected"),
    [
        ([1, 1], ("same", 2)),
        ([1, *[1.2] * 15], ("slower", 6)),  # one lucky process passes nothing
        ([2, 2], ("slower", 2)),
        ([1.1, 1.1, 1.1], ("slower", 3)),  # a small change needs more to stand out
        ([0.9, 0.9, 0.9], ("faster", 3)),
        ([1.08, 1, 1, 1], ("inconclusive", 4)),  # one odd process fails nothing
        ([1.04, 1.1, 1.1, 1.1], ("slower", 4)),  # and hides nothing
        ([1.03, 1.03], ("same", 2)),
    ],
)
def test_a_finding_needs_fresh_processes_to_agree(factors, expected):
    assert decide(random.Random(0), iter(factors)) == expected


@pytest.mark.parametrize(("truth", "least", "most"), [(1, 0, 2), (1.1, 190, 200)])
def test_rates_when_each_process_has_its_own_bias(truth, least, most):
    rng = random.Random(1)
    factors = iter(lambda: truth * rng.lognormvariate(0, 0.025), None)
    assert least <= sum(decide(rng, factors, 30)[0] == "slower" for _ in range(200)) <= most


@pytest.mark.parametrize(
    ("slow_calls", "outcome"), [(1, "same"), (3, "inconclusive"), (6, "slower")]
)
def test_a_few_very_slow_calls_earn_a_second_pair_of_processes(slow_calls, outcome):
    run = Pairs([1.0] * 30, [10.0] * slow_calls + [1.0] * (30 - slow_calls), 0.05)
    assert not Evidence("k", [run], [PLAIN, PLAIN]).is_settled
    evidence = Evidence("k", [run, run], [PLAIN, PLAIN])
    assert (evidence.is_settled, evidence.finding().outcome) == (True, outcome)


@pytest.mark.parametrize(("truth", "least", "most"), [(1, 0, 5), (1.3, 190, 200)])
def test_rates_when_processes_differ_by_more_than_the_threshold(truth, least, most):
    rng = random.Random(1)
    factors = iter(lambda: truth * rng.lognormvariate(0, 0.1), None)
    outcomes = [decide(rng, factors, 30)[0] for _ in range(200)]
    assert least <= outcomes.count("slower") <= most
    assert outcomes.count("faster") <= 5


def test_processes_that_disagree_are_named_as_the_cause_and_are_no_tail():
    runs = [Pairs([1.0] * 99, [ratio] * 99, 0.05) for ratio in (1.06, 1.07, 1.3)]
    evidence = Evidence("k", runs, [PLAIN, PLAIN])
    found = evidence.finding()
    assert (evidence.is_settled, found.outcome) == (False, "inconclusive")
    assert "3 pairs of them gave 1.06x to 1.30x" in found.reason


@pytest.mark.parametrize("share", [0.3, 0.45, 0.5, 0.55, 0.7])
def test_any_large_share_of_slow_calls_is_found(share):
    rng, same = random.Random(3), iter(lambda: 1, None)
    outcomes = {decide(rng, same, 40, share, slow_factor=10, threshold=0.4)[0] for _ in range(100)}
    assert outcomes == {"slower"}


def test_a_slower_mean_fails_and_an_unmeasured_part_is_not_a_gain():
    rng, same = random.Random(2), iter(lambda: 1, None)
    assert decide(rng, same, slow_share=0.2)[0] == "slower"
    assert (
        decide(rng, same, summary=PLAIN | {"conditions": {}, "limited": "launch"})[0]
        == "inconclusive"
    )
    escaped = PLAIN | {"conditions": {"work on other streams": "left out"}, "untimed": 1.0}
    assert decide(rng, iter(lambda: 0.1, None), summary=escaped)[0] == "broken"
