"""Small samples of what the real HPA controller and a really grown sandbox say of the forecast."""

import pytest

from differential.load import generate as load_cases
from differential.load import judge as load_judge
from differential.load import scores as load_scores
from differential.peak import judge as peak_judge
from differential.peak import scores as peak_scores
from differential.peak.generate import checkout, random_case
from differential.records import outlooks

pytestmark = [pytest.mark.sandbox, pytest.mark.slow]


@pytest.mark.parametrize("first_seed", [0, 1], ids=["shift", "outage"])
def test_random_clusters_on_the_real_hpa_controller(tmp_path, first_seed):
    records = load_judge.judge([load_cases.Case(seed) for seed in range(first_seed, 12, 2)], tmp_path)
    totals, wrong = load_scores.score(records)
    assert wrong == []
    assert min(totals["certain"], totals["autoscaled"]) > totals["workloads"] / 2
    assert totals["overloaded"]


def test_a_peak_is_what_the_sandbox_really_grows_to(tmp_path):
    of_checkout, *others = peak_judge.judge([checkout(), *map(random_case, range(3, 6))], tmp_path)
    real = of_checkout["workloads"]["peak-checkout/checkout"]
    assert real == {"ready": 24, "surviving": 16, "settled": 16, "with_launches": 16}
    for objects in (peak_scores.at_peak(of_checkout), peak_scores.really_grown(of_checkout)):
        (outlook,) = outlooks(objects, of_checkout["zone"], "outage").values()
        assert {key: getattr(outlook, key) for key in real} == real
        assert len(objects.nodes) == 6

    totals, wrong = peak_scores.score(others)
    assert wrong == []
    assert totals["ready"] == totals["workloads"]
    assert totals["real_new_nodes"]
    assert totals["nodes_within_one"] == totals["clusters"]
