"""The forecast against what the real scheduler and the real Karpenter did."""

import pytest

from differential import launch_scores
from differential.compare import agrees, judge_into, outlooks, score
from support.bench import ROOT
from support.shared import outside_file

GIVEN = [*sorted(case.name for case in (ROOT / "tests/data/cases").iterdir()), "storefront"]
DISAGREEMENTS = sorted((ROOT / "tests/data/disagreements").glob("*/"))


@pytest.mark.parametrize("name", GIVEN)
def test_every_count_matches_and_every_missing_pod_has_a_reason(name):
    case = outside_file("cases/storefront") if name == "storefront" else ROOT / "tests/data/cases" / name
    for outlook, counts, _ in outlooks(case):
        assert agrees(outlook, counts), (outlook, counts)
        assert outlook.certain
        assert sum(reason.pods for reason in outlook.reasons) == outlook.desired - outlook.settled


@pytest.mark.parametrize("case", DISAGREEMENTS, ids=lambda case: case.name)
def test_a_count_that_was_once_certain_and_wrong(case):
    totals, wrong = score([case])
    assert totals["workloads"]
    assert wrong == []


@pytest.mark.parametrize("case", sorted((ROOT / "tests/data/launches").glob("*/")), ids=lambda case: case.name)
def test_what_karpenter_launches(case):
    for outlook, counts, _ in outlooks(case):
        assert agrees(outlook, counts), (outlook, counts)


@pytest.mark.parametrize("with_sizes", [True, False])
def test_launches_that_were_once_certain_and_wrong(with_sizes):
    cases = launch_scores.kept(ROOT / "tests/data/karpenter/once-wrong.jsonl.xz")
    totals, wrong = launch_scores.score(cases, with_sizes=with_sizes)
    assert totals["gained"]
    assert wrong == []


@pytest.mark.slow
def test_random_clusters_that_the_real_karpenter_has_judged():
    totals, wrong = launch_scores.score(launch_scores.kept(ROOT / "tests/data/karpenter/random.jsonl.xz"))
    assert totals["clusters"] - totals["restless"] >= 200
    assert wrong == []
    assert totals["certain"] >= 0.8 * totals["need_a_launch"]


def test_the_same_when_too_many_pods_are_pending_for_trials_of_launches(monkeypatch):
    monkeypatch.setattr("shiftbook.forecast.certainty._LAUNCHES_FOR_TRIALS", 0)
    totals, wrong = launch_scores.score(launch_scores.kept(ROOT / "tests/data/karpenter/random.jsonl.xz"), trials=10)
    assert wrong == []
    assert totals["gained_and_certain"] > totals["gained"] / 3


@pytest.mark.slow
@pytest.mark.sandbox
def test_random_clusters_on_the_real_scheduler(tmp_path):
    judge_into(tmp_path, range(12))
    totals, wrong = score(sorted(tmp_path.glob("case-*")))
    assert wrong == []
    assert min(totals["certain"], totals["short"]) > totals["lose_pods"] / 4
