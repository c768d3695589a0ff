"""The rules on load, and their fixes."""

from pathlib import Path

import pytest
import yaml

from shiftbook.audit.patches import merged
from shiftbook.audit.pipeline import audit
from support.builders import settings
from support.clusters import deployment, dump, nodes, thing
from support.commands import run_here
from support.loads import as_manifests, container, hpa, measured, read, served, service

ROOMY = nodes(cpu=64)


def finding(objects, rule="overloaded", peak=()):
    found = audit(objects, settings(), peak=peak)
    one = next((one for one in found.findings if one.rule == rule), None)
    return one, one in found.proven


@pytest.mark.parametrize(("limit", "severity"), [("500m", "high"), (None, "medium")])
def test_a_lower_target_is_proven_and_priced(limit, severity):
    found, is_proven = finding(read(ROOMY, served(limit=limit), hpa()))
    assert (found.severity, found.zones, is_proven) == (severity, ["a", "b", "c"], True)
    assert "from 80% to 120% of its CPU request" in found.message
    assert "In an outage, the overload lasts about 6 min. In a shift, the overload lasts until" in found.message
    assert found.fix == (
        "In HPA web, lower its CPU target from 80% to 60%. That costs 2 more pods at this size. "
        "Forecast with the fix: 8 → 5 → 8 pods, and a load of 96% after one zone is lost."
    )


@pytest.mark.parametrize(
    ("parts", "fix"),
    [
        ([served(), hpa(most=6)], "lower its CPU target from 80% to 60% and raise its maxReplicas from 6 to 11."),
        ([served(on="a c"), hpa(target=55, at=55, least=2)], "web, raise its minReplicas from 2 to 3."),
        ([served()], "Run 8 replicas. That costs 2 more pods"),
    ],
)
def test_each_kind_of_fix_is_proven(parts, fix):
    usage = [] if len(parts) > 1 else [measured(app=2400)]
    found, is_proven = finding(read(ROOMY, *parts, usage=usage))
    assert fix in found.fix
    assert is_proven


def test_one_hpa_gets_one_patch():
    found = audit(read(ROOMY, served(), hpa(most=6)), settings())
    assert [one.rule for one in found.findings] == ["overloaded", "hpa-ceiling"]
    assert [one.rule for one in found.proven] == ["overloaded"]


def test_enough_pods_in_the_wrong_zones_get_a_spread():
    web = deployment("web", "a b c c c c", containers=[container()]) + service()
    found, is_proven = finding(read(ROOMY, web, usage=[measured(app=1500)]))
    assert (found.zones, is_proven) == (["c"], True)
    assert "topologySpreadConstraints" in str(found.patch.body)


def test_a_fix_whose_pods_have_no_room_is_not_offered():
    found, is_proven = finding(read(nodes(cpu=1), served(), hpa()))
    assert not is_proven
    assert "That alone is not enough" in found.fix


def test_no_patch_deletes_a_custom_metric():
    found, _ = finding(read(ROOMY, served(), hpa(others=[{"type": "Pods", "pods": {"metric": {"name": "rps"}}}])))
    assert "lower its CPU target from 80% to 60%" in found.fix
    assert found.patch is None


def test_kedas_hpa_is_not_patched():
    (keda,) = hpa()
    keda["metadata"]["ownerReferences"] = [{"kind": "ScaledObject", "name": "web"}]
    found, _ = finding(read(ROOMY, served(), [keda]))
    assert "In ScaledObject web, lower its CPU target from 80% to 60%. That costs 2 more pods" in found.fix
    assert found.patch is None


@pytest.mark.parametrize("peak", [[], ["--peak", "hpa"], ["--peak", "2x"], ["--peak", "shop/web=7"]])
@pytest.mark.parametrize("least", [2, 3, 4, 6])
@pytest.mark.parametrize("version", [{}, {"metrics": None, "targetCPUUtilizationPercentage": 80}])
def test_a_manifest_passes_once_its_patch_is_applied(capfd, version, least, peak):
    workload, (autoscaler,) = as_manifests(served()), as_manifests(hpa(least=least, most=12, **version))
    assert run_here(capfd, "audit", "--from", dump(workload, [autoscaler]), "--patches", "fixes", *peak).code == 1
    patch = yaml.safe_load(Path("fixes/horizontalpodautoscaler_shop_web.yaml").read_text())
    assert patch["apiVersion"] == ("autoscaling/v1" if version else "autoscaling/v2")
    again = run_here(capfd, "audit", "--from", dump(workload, [merged(autoscaler, patch)]), "--format", "json", *peak)
    at_this_size = [one for one in again.json["findings"] if not one["message"].startswith("At today's size")]
    assert at_this_size == []


def test_an_overload_that_only_the_peak_has_is_found_at_the_peak():
    objects = read(ROOMY, served(), hpa(at=30))
    assert finding(objects) == (None, False)
    found, is_proven = finding(objects, peak=["hpa"])
    assert "20 of its 30 pods serve" in found.message
    assert "raise its maxReplicas from 30 to 40" in found.fix
    assert is_proven


@pytest.mark.parametrize(("annotations", "severity"), [({}, "low"), ({"shiftbook/max-load": "110%"}, "high")])
def test_a_workload_that_was_overloaded_already_has_its_own_rule(annotations, severity):
    objects = read(ROOMY, served(annotations=annotations), usage=[measured(app=3600)])
    assert finding(objects)[0] is None
    assert finding(objects, "already-overloaded")[0].severity == severity


def test_the_headline_has_the_size_and_the_unknown_loads(capfd):
    ran = run_here(capfd, "audit", "--from", dump(ROOMY, served(), served("api"), hpa()), "--peak", "2x")
    text = " ".join(ran.text.split())
    assert "This is at 2 times today's size. The load of 1 workload is unknown" in text
    assert "OVERLOADED 12 → 8 → 12 ?, load 120%" in text


def test_growth_does_not_hide_what_is_wrong_today():
    found, is_proven = finding(read(ROOMY, deployment("api", "a")), "single-zone", peak=["3x"])
    assert found.message.startswith("At today's size, and not at the peak: its only Ready pod is in a.")
    assert is_proven


def test_a_fix_at_a_peak_does_not_keep_the_peaks_pods_all_day():
    on_requests = hpa(target=None, others=[{"type": "External"}])
    found, _ = finding(read(ROOMY, served(), on_requests), peak=["hpa"])
    assert "lower its targets by 17% and raise its maxReplicas from 30 to 36." in found.fix
    assert found.patch is None
    assert finding(read(ROOMY, served(), usage=[measured(app=2400)]), peak=["2x"])[0].patch is None


def test_pods_that_cannot_run_are_the_fault_where_all_of_them_would_be_enough():
    found, _ = finding(read(nodes(cpu=1), served(), hpa(target=50, at=50, most=10)), peak=["hpa"])
    assert found.fix.startswith("Only 6 of its 10 pods are Ready at this size")


def test_a_zone_that_the_workload_cannot_use_does_not_count():
    gpu = nodes("d", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    found, is_proven = finding(read(ROOMY, gpu, served(on="a b c " * 4), hpa(target=70, at=70)))
    assert "lower its CPU target from 70% to 60%" in found.fix
    assert is_proven


def test_a_canary_does_not_take_the_fix_away():
    canary = deployment("canary", "a", labels={"app": "web"}, containers=[container()])
    found, _ = finding(read(ROOMY, served(), canary, hpa()))
    assert "lower its CPU target from 80% to 60%" in found.fix


def test_a_workload_that_the_growth_preempts_is_named():
    important = thing("PriorityClass", "important", value=10)
    web = served(on="a b c", priority=10, priorityClassName="important")
    batch = deployment("batch", "a b c", containers=[container()])
    found = audit(read(nodes(cpu=1), [important], web, batch), settings(), peak=["shop/web=6"])
    assert "At this size, 3 pods of shop/batch cannot run even with every zone." in found.forecasts.objects.notes


def test_nothing_is_fixed_since_a_baseline_of_another_size(capfd):
    command = ["audit", "--from", dump(ROOMY, served(), hpa(at=30)), "--format", "json"]
    run_here(capfd, *command, "--peak", "hpa", "--output", "baseline.json")
    later = run_here(capfd, *command, "--baseline", "baseline.json").json
    assert later["fixed"] == []
    assert "The baseline is at a peak with each HPA at its maximum" in " ".join(later["notes"])


def test_an_hpa_of_version_1_gets_the_default_target_only_if_it_has_no_other_metric():
    (plain,) = as_manifests(hpa(least=6, metrics=None))
    plain["apiVersion"] = "autoscaling/v1"
    assert finding(read(as_manifests(served()), [plain]))[0].patch.body["spec"]["targetCPUUtilizationPercentage"] == 60
    plain["metadata"]["annotations"] = {"autoscaling.alpha.kubernetes.io/metrics": '[{"type": "External"}]'}
    assert finding(read(as_manifests(served()), [plain]))[0] is None
