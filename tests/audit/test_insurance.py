"""Each case is the guide's sound set-up, with one thing wrong."""

import copy

import pytest
import yaml

from shiftbook.audit.pipeline import audit
from shiftbook.audit.rules import descheduler, insurance
from shiftbook.audit.rules.descheduler import safe_policy
from shiftbook.model.aws import Reservation, Surroundings
from shiftbook.model.labels import CAPACITY_TYPE, INSTANCE_TYPE
from support import builders
from support.clusters import audited, containers, deployment, load, nodes, pool, spread, thing

KEY = "capacity-purpose"
OURS = {rule.id for rule in (*insurance.RULES, *descheduler.RULES)}


def special(name, types, node_class="default"):
    requirements = [
        {"key": CAPACITY_TYPE, "operator": "In", "values": types},
        {"key": INSTANCE_TYPE, "operator": "In", "values": ["m6i.xlarge"]},
    ]
    taints = [{"key": KEY, "value": name, "effect": "NoSchedule"}]
    (made,) = pool(name, requirements=requirements, taints=taints, nodeClassRef={"name": node_class})
    made["spec"]["template"]["metadata"] = {"labels": {KEY: name}}
    made["spec"]["disruption"] = {"consolidationPolicy": "WhenEmpty"}
    return made


def uses(name, selects=True):
    return {"tolerations": [{"key": KEY, "value": name}], "nodeSelector": {KEY: name} if selects else {}}


def sound():
    subnets = [{"zone": zone} for zone in "abc"]
    held = [
        {"id": f"cr-{z}", "availabilityZone": z, "instanceType": "m6i.xlarge", "instanceMatchCriteria": "targeted"}
        for z in "abc"
    ]
    terms = {"capacityReservationSelectorTerms": [{"tags": {"purpose": "n1"}}]}
    return {
        "general": pool("general")[0],
        "buffer": special("n1-buffer", ["on-demand"]),
        "odcr": special("n1-odcr", ["reserved", "on-demand"], "odcr"),
        "default": thing("EC2NodeClass", "default", status={"subnets": subnets}),
        "class": thing("EC2NodeClass", "odcr", spec=terms, status={"subnets": subnets, "capacityReservations": held}),
        "seats": {"priority": -10, "containers": containers(image="pause")} | uses("n1-buffer"),
        "web": uses("n1-buffer", selects=False),
        "checkout": uses("n1-odcr"),
    }


def parts(setup):
    workloads = [
        deployment(name, "a b c", **setup[key])
        for name, key in (("placeholders", "seats"), ("web", "web"), ("checkout", "checkout"))
    ]
    return nodes(), [found for found in setup.values() if "kind" in found], *workloads


def audited_with_reservations(setup, in_aws):
    live = builders.snapshot(by_kind=load(*parts(setup)).by_kind, surroundings=Surroundings(reservations=in_aws))
    return audit(live, builders.settings())


def found_in(result):
    return sorted((finding.rule, finding.subject.name) for finding in result.findings if finding.rule in OURS)


def put(setup, path, value):
    *parents, last = [int(part) if part.isdecimal() else part for part in path.split(".")]
    for part in parents:
        setup = setup[part]
    setup[last] = value


POOL = "spec.template.spec"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({f"odcr.{POOL}.taints": [], "general.spec.weight": 100}, [("pool-overlap", "n1-odcr")]),
        ({f"odcr.{POOL}.taints": []}, [("pool-overlap", "n1-odcr"), ("reserved-burned", "n1-odcr")]),
        ({f"buffer.{POOL}.taints": []}, [("pool-overlap", "n1-buffer")]),
        ({"checkout.nodeSelector": {}}, [("pool-overlap", "checkout")]),
        ({f"odcr.{POOL}.requirements.0.values": ["reserved", "spot"]}, [("reserved-burned", "n1-odcr")]),
        (
            {f"buffer.{POOL}.nodeClassRef.name": "odcr", f"buffer.{POOL}.requirements.0.values": ["reserved"]},
            [("pool-overlap", "web"), ("reserved-burned", "n1-buffer")],
        ),
        ({"class.spec": {}, "class.status.capacityReservations": []}, [("reservation-unusable", "n1-odcr")]),
        ({"checkout": {}}, [("reservation-unusable", "n1-odcr")]),
        ({"class.status.capacityReservations.0.instanceMatchCriteria": "open"}, [("reservation-unusable", "cr-a")]),
        (
            {"class.status.capacityReservations.0.instanceType": "c6i.large"},
            [("reservation-missing-zone", "n1-odcr"), ("reservation-unusable", "cr-a")],
        ),
        ({"class.status.capacityReservations.2.state": "expiring"}, [("reservation-missing-zone", "n1-odcr")]),
        ({f"buffer.{POOL}.requirements.0.values": ["spot"]}, [("buffer-unusable", "placeholders")]),
        ({"seats.priority": 0}, [("buffer-unusable", "placeholders")]),
        ({"web": {}}, [("buffer-unusable", "placeholders")]),
        ({"buffer.spec.disruption": {}}, [("buffer-unusable", "placeholders")]),
        ({"buffer.spec.disruption": {"budgets": [{"nodes": "0", "reasons": ["Underutilized"]}]}}, []),
    ],
)
def test_the_guides_traps(changes, expected):
    setup = sound()
    for path, value in changes.items():
        put(setup, path, value)
    assert found_in(audited(*parts(setup))) == expected


def test_a_pool_that_the_hold_moves_a_workload_to_is_reached():
    assert found_in(audited(*parts(sound() | {"checkout": {}}), hold={"move_to_reserved": ["shop/checkout"]})) == []


def test_ec2_shows_a_reservation_that_no_class_selects():
    tags = [{"purpose": "n1"}] * 3 + [{"purpose": "typo", "karpenter.sh/discovery": "prod"}, {"for": "another team"}]
    in_aws = [Reservation(f"cr-{n}", "abcab"[n], "m6i.xlarge", "targeted", 1, own) for n, own in enumerate(tags)]
    assert found_in(audited_with_reservations(sound(), in_aws)) == [("reservation-unusable", "cr-3")]


@pytest.mark.parametrize(
    ("changes", "usable", "expected"),
    [
        ({}, ["cr-a", "cr-b", "cr-c"], []),
        ({"class.status": {}}, ["cr-a", "cr-b", "cr-c"], []),
        (
            {"class.status.capacityReservations.2.state": "expiring"},
            ["cr-a", "cr-b"],
            ["reservation-missing-zone"],
        ),
        ({"class.status.capacityReservations": []}, [], ["reservation-unusable"]),
    ],
    ids=["all listed", "no status yet", "one is expiring", "the terms match, and Karpenter lists none"],
)
def test_the_audit_and_the_forecast_count_the_reservations_that_karpenter_lists(changes, usable, expected):
    setup = sound()
    for path, value in changes.items():
        put(setup, path, value)
    in_aws = [Reservation(f"cr-{zone}", zone, "m6i.xlarge", "targeted", 1, {"purpose": "n1"}) for zone in "abc"]
    found = audited_with_reservations(setup, in_aws)
    (reserved,) = [one for one in found.forecasts.cluster.pools if one.ref.name == "n1-odcr"]
    assert [one.id for one in reserved.reservations] == usable
    assert [rule for rule, _ in found_in(found)] == expected
    assert not [one for one in found.findings if "selects it" in one.message or "selects no" in one.message]


def test_an_expiring_reservation_is_not_blamed_on_its_selector():
    put(setup := sound(), "class.status.capacityReservations.2.state", "expiring")
    tags = {"purpose": "n1", "karpenter.sh/discovery": "prod"}
    in_aws = [Reservation(f"cr-{zone}", zone, "m6i.xlarge", "targeted", 1, tags) for zone in "abc"]
    (message,) = [
        one.message for one in audited_with_reservations(setup, in_aws).findings if one.subject.name == "cr-c"
    ]
    assert message == "It is tagged for this cluster, and Karpenter does not list it as active."


@pytest.mark.parametrize("state", ["active", "expiring"], ids=["Karpenter lists it", "Karpenter does not"])
def test_an_unfit_reservation_is_to_be_replaced(state):
    put(setup := sound(), "class.status.capacityReservations.2.state", state)
    in_aws = [Reservation("cr-c", "c", "m6i.xlarge", "targeted", 1, {"purpose": "n1"}, days_left=1)]
    (finding,) = [one for one in audited_with_reservations(setup, in_aws).findings if one.subject.name == "cr-c"]
    assert finding.message == "It ends within 2 days, so it cannot be counted on."
    assert finding.fix == "Replace it with one that can."


EVICTOR, SPREAD = "profiles.0.pluginConfig.0.args", "profiles.0.pluginConfig.1.args"
STAYS = {"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}


def with_policy(policy):
    web = deployment("web", "a b c", **spread(whenUnsatisfiable="ScheduleAnyway"))
    web[1]["metadata"]["annotations"] = STAYS
    metadata = {"name": "descheduler", "namespace": "kube-system"}
    config = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata,
        "data": {"policy.yaml": yaml.safe_dump(policy)},
    }
    return " ".join(f.message for f in audited(nodes(), web, [config]).findings if f.rule in OURS)


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({}, ""),
        ({"apiVersion": "descheduler/v1alpha1"}, "cannot load it"),
        ({"deschedulerPolicy": {}}, "Helm chart"),
        ({"profiles": "none"}, "cannot load it"),
        ({"maxNoOfPodsToEvictTotal": None, "maxNoOfPodsToEvictPerNamespace": None}, "Nothing caps"),
        ({"profiles.0.plugins.deschedule": {"enabled": ["RemovePodsViolatingNodeTaints"]}}, "empty a shifted zone"),
        ({"profiles.0.plugins.deschedule": {"enabled": ["LowNodeUtilization"]}}, "back and forth"),
        ({f"{SPREAD}.constraints": ["DoNotSchedule"]}, "ignores soft spread"),
        ({f"{SPREAD}.topologyBalanceNodeFit": False}, "nowhere better"),
        ({f"{EVICTOR}.nodeFit": False}, "Without nodeFit"),
        ({f"{EVICTOR}.podProtections": None}, "pods with volumes"),
        ({f"{EVICTOR}.podProtections": None, f"{EVICTOR}.ignorePvcPods": True}, ""),
        ({f"{EVICTOR}.ignorePvcPods": True}, "fails validation"),
        ({f"{EVICTOR}.podProtections.defaultDisabled": ["SystemCriticalPods"]}, "system-critical"),
        ({f"{EVICTOR}.noEvictionPolicy": "Preferred"}, "Mandatory"),
    ],
)
def test_the_safe_policy_with_one_thing_wrong(changes, text):
    policy = copy.deepcopy(safe_policy(builders.settings().rebalance))
    for path, value in changes.items():
        put(policy, path, value)
    assert text in (said := with_policy(policy))
    assert bool(said) == bool(text)


def test_a_suspended_descheduler_outside_a_shift_and_a_pod_marked_evict():
    cron_job, web = [thing("CronJob", "descheduler", "kube-system", spec={"suspend": True})], deployment("web", "a b c")
    assert found_in(audited(nodes(), web, cron_job)) == [("descheduler-unsafe", "descheduler")]
    shifted = nodes("c", taints=[{"key": "eks-arc-zonal-shift/impaired-zone", "effect": "NoSchedule"}])
    assert found_in(audited(nodes("a b"), shifted, web, cron_job)) == []
    web[1]["metadata"]["annotations"] = {"descheduler.alpha.kubernetes.io/evict": "false"}
    assert found_in(audited(nodes(), web)) == [("descheduler-unsafe", "web")]
