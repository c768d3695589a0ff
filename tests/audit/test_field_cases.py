"""Situations reduced from public bug reports. Zone c is the one lost."""

import msgspec
import pytest

from shiftbook.audit.pipeline import audit
from shiftbook.model.aws import Subnet, Surroundings
from shiftbook.model.kube import PodDisruptionBudget
from shiftbook.model.labels import BETA_ZONE, HOST, NODE_POOL, ZONE
from support import builders
from support.clusters import (
    REQUIRED,
    apart,
    audited,
    budget,
    containers,
    counts,
    deployment,
    findings,
    load,
    mount,
    node_class,
    nodes,
    outlook,
    pods,
    pool,
    spread,
    stateful_set,
    terms,
    thing,
    volume,
)

EVEN = "a a b b c c"
HONOR = {"nodeTaintsPolicy": "Honor"}
EBS_KEY = "topology.ebs.csi.aws.com/zone"


def with_aws(*parts, **surroundings):
    snapshot = builders.snapshot(by_kind=load(*parts).by_kind, surroundings=Surroundings(**surroundings))
    return {(found.rule, found.subject.name): found for found in audit(snapshot, builders.settings()).findings}


class TestALostZoneStillCountsForSkew:  # 1
    @pytest.mark.parametrize("policy", [{}, HONOR])
    def test_a_full_zone_caps_the_others_whatever_the_policy(self, policy):
        web = deployment("web", "- " * 9, **spread(**policy))
        assert counts(nodes("a b"), nodes("c", cpu=0), web, zone="d", scenario="shift") == (0, 2, 7)

    @pytest.mark.parametrize(
        ("policy", "scenario", "scale", "expected"),
        [
            ({}, "outage", None, (4, 4, 2)),
            ({}, "removed", None, (4, 6, 0)),
            (HONOR, "outage", None, (4, 6, 0)),
            ({}, "shift", 12, (4, 6, 4)),
        ],
    )
    def test_six_replicas(self, policy, scenario, scale, expected):
        assert counts(nodes(), deployment("web", EVEN, **spread(**policy)), scenario=scenario, scale=scale) == expected

    def test_it_is_one_finding_for_all_zones(self):
        found = findings(nodes(), deployment("web", EVEN, **spread()))
        assert {key: one.zones for key, one in found.items()} == {("spread-blocks-recovery", "web"): ["a", "b", "c"]}

    def test_two_replicas_recover_into_the_third_zone_and_stay_quiet(self):
        cluster = nodes(), deployment("web", "a c", **spread())
        assert counts(*cluster) == (1, 2, 0)
        assert findings(*cluster) == {}

    def test_a_pod_that_tolerates_every_taint_is_bound_to_the_dead_node(self):
        web = deployment("web", EVEN, **spread(**HONOR), tolerations=[{"operator": "Exists"}])
        found = outlook(nodes(), web, scale=9)
        assert (found.settled, found.pending) == (6, 0)
        assert {reason.cause: reason.pods for reason in found.reasons} == {"never-evicted": 2, "lands-there": 1}


@pytest.mark.parametrize(
    ("domains", "scenario", "scale", "expected"),
    [
        (3, "outage", None, (4, 4, 2)),
        (3, "removed", None, (4, 4, 2)),
        (2, "outage", None, (4, 6, 0)),
        (3, "shift", 12, (4, 4, 6)),
    ],
)
def test_2_min_domains_cancels_the_usual_fix(domains, scenario, scale, expected):
    web = deployment("web", EVEN, **spread(**HONOR, minDomains=domains))
    assert counts(nodes(), web, scenario=scenario, scale=scale) == expected


def test_3_a_rollout_during_a_shift_stalls():
    keyed = spread(matchLabelKeys=["pod-template-hash"])
    new = pods("ReplicaSet", "web-new", "- - -", keyed, {"app": "web", "pod-template-hash": "new"})
    web = deployment("web", EVEN, **keyed)
    found = outlook(nodes(), web, new, scenario="shift")
    assert found.settled == 4 + 2
    assert found.pending == 1
    assert found.certain is False
    assert "do not deploy or restart" in findings(nodes(), web)["spread-blocks-recovery", "web"].fix


@pytest.mark.parametrize("selector", [None, {}, {"matchLabels": {"app": "typo"}}])
def test_4_a_constraint_that_selects_nothing(selector):
    cluster = nodes(), deployment("web", "c c c", **spread(labelSelector=selector))
    assert counts(*cluster) == (0, 3, 0)
    assert findings(*cluster).keys() == {("spread-selects-nothing", "web"), ("single-zone", "web")}


class TestKarpenterCountsZonesThatHaveNoNodes:  # 5
    def test_the_pool_that_lists_a_zone_with_no_subnet_is_named(self):
        web = deployment("web", EVEN, containers=containers("2"), **spread(**HONOR))
        found = findings(nodes(), web, pool("good", "a b c"), pool("stray", "a b c d"), node_class())
        assert found.keys() == {("spread-blocks-recovery", "web"), ("nodepool-unusable-zone", "stray")}
        assert "d (NodePool stray lists it, with no subnet)" in found["spread-blocks-recovery", "web"].message

    @pytest.mark.parametrize(("cpu", "with_launches"), [("1", 6), ("2", 4)])
    def test_honor_is_safe_only_while_existing_nodes_have_room(self, cpu, with_launches):
        web = deployment("web", EVEN, containers=containers(cpu), **spread(**HONOR))
        assert outlook(nodes(), web, pool()).with_launches == with_launches


def test_6_required_anti_affinity_by_zone_is_degraded_and_not_down():
    cluster = nodes("a1 a2 b1 b2 c1"), deployment("web", "a1 b1 c1", **apart()), pool()
    found = outlook(*cluster)
    assert (found.surviving, found.settled, found.pending, found.with_launches) == (2, 2, 1, 2)
    assert {key: one.severity for key, one in findings(*cluster).items()} == {
        ("anti-affinity-blocks-recovery", "web"): "medium"
    }


class TestAVolumesZoneIsSpelledAnotherWay:  # 7
    SPELLINGS = [{"zone": "b", "key": BETA_ZONE}, {"zone": "b", "key": EBS_KEY}, {"labels": {BETA_ZONE: "b"}}, {}]

    @pytest.mark.parametrize("spelling", SPELLINGS)
    def test_all_four_are_pinned(self, spelling):
        cluster = nodes(), deployment("web", "b", volumes=[mount("data")]), volume("data", **spelling)
        assert {key: one.zones for key, one in findings(*cluster).items()} == {("volume-pinned", "web"): ["b"]}
        found = outlook(*cluster, zone="b")
        assert (found.settled, found.pending, found.certain) == (0, 1, bool(spelling))

    def test_with_no_sign_at_all_it_is_unknown(self):
        assert findings(nodes(), deployment("web", "a b"), volume("data")).keys() == {
            ("volume-zone-unknown", "pv-data")
        }

    @pytest.mark.parametrize(("spelling", "fits"), list(zip(SPELLINGS, [0, 0, 1], strict=False)))
    def test_an_affinity_is_matched_literally_and_karpenter_takes_it_as_an_alias(self, spelling, fits):
        found = outlook(nodes(), deployment("web", "-", volumes=[mount("data")]), volume("data", **spelling), pool())
        assert (found.settled, found.with_launches) == (fits, 1)


def test_8_spread_and_a_volume_contradict_each_other():
    found = outlook(nodes(), stateful_set("web", "- a b c", volumes="a a b c", **spread(nodeTaintsPolicy="Ignore")))
    (pending,) = (reason for reason in found.reasons if reason.cause == "spread")
    assert "DoNotSchedule" in pending.text
    assert "its volume" in pending.text


def test_9_stateful_pods_are_not_replaced_on_a_dead_node():
    cluster = nodes(), deployment("web", "c"), stateful_set("db", "c")
    web, db = outlook(*cluster), outlook(*cluster, of="db")
    assert web.settled == 1
    assert round(web.recovery_seconds / 60) == 6
    assert (db.settled, db.pending, db.recovery_seconds) == (0, 0, None)
    assert counts(*cluster, of="db", scenario="removed") == (0, 1, 0)


class TestAMajorityInOneZone:  # 10
    DECLARED = {"shiftbook/quorum": "majority"}

    @pytest.mark.parametrize(
        ("on", "zones"), [("a b c c c", ["c"]), ("a c c", ["c"]), ("a b c", None), ("a a b b c", None)]
    )
    def test_declared(self, on, zones):
        found = findings(nodes(), stateful_set("db", on, annotations=self.DECLARED)).get(("quorum-lost", "db"))
        assert (found and (found.zones, found.severity)) == (zones and (zones, "critical"))

    def test_no_placement_over_two_zones_survives(self):
        found = findings(nodes("a c"), stateful_set("db", "a a c c"), workloads={"shop/db": {"minimum": 3}})
        assert found["quorum-lost", "db"].zones == ["a", "c"]
        assert "third zone" in found["quorum-lost", "db"].fix

    def test_a_guess_is_labelled_and_can_be_denied(self):
        zookeeper = {"containers": containers(image="registry.example:5000/bitnami/zookeeper:3.9")}
        assert "guess" in findings(nodes(), stateful_set("db", "a c c", **zookeeper))["quorum-lost", "db"].message
        assert (
            findings(nodes(), stateful_set("db", "a c c", annotations={"shiftbook/quorum": "none"}, **zookeeper)) == {}
        )
        assert findings(nodes(), stateful_set("db", "a c c", containers=containers(image="zookeeper-exporter"))) == {}


class TestBudgetRounding:  # 11
    @pytest.mark.parametrize(
        ("spec", "healthy", "allowed", "holds_unready"),
        [
            ({"maxUnavailable": "40%"}, 3, 2, False),
            ({"minAvailable": "66%"}, 3, 1, False),
            ({"minAvailable": "67%"}, 3, 0, False),
            ({"maxUnavailable": 1}, 2, 0, False),
            ({"minAvailable": 3}, 2, 0, True),
            ({"minAvailable": 3, "unhealthyPodEvictionPolicy": "AlwaysAllow"}, 2, 0, False),
        ],
    )
    def test_three_replicas(self, spec, healthy, allowed, holds_unready):
        found = msgspec.convert({"spec": spec}, PodDisruptionBudget)
        assert max(healthy - found.must_stay(3), 0) == allowed
        assert found.protects_unready_pods(3, healthy) == holds_unready

    def test_a_budget_does_not_delay_the_loss(self):
        assert counts(nodes(), deployment("web", "a b c"), budget(minAvailable=3)) == (2, 3, 0)

    @pytest.mark.parametrize(("rules", "blocked"), [({}, False), (apart(), True)])
    def test_it_blocks_a_drain_only_while_the_workload_stays_short(self, rules, blocked):
        found = findings(nodes(), deployment("web", "a b c", **rules), budget(maxUnavailable=1))
        assert (("pdb-blocks-drain", "web") in found) == blocked


def test_12_every_term_of_a_selector_must_match_and_daemon_sets_stay_quiet():
    web, api = (deployment(name, "a b c", labels={"team": "x"}) for name in ("web", "api"))
    agent = pods("DaemonSet", "agent", "c", {}, {"team": "x"}) + pods("Job", "report", "c", {}, {})
    both = {"matchLabels": {"team": "x", "app": "web"}}
    assert findings(nodes(), web, api, agent, budget(selector=both, minAvailable=2)) == {}
    assert findings(nodes(), web, api, agent, budget(selector=both, minAvailable=3)).keys() == {
        ("pdb-blocks-drain", "web")
    }


class TestDnsOrTheProvisionerInOneZone:  # 13
    def test_dns_is_one_finding_ranked_first(self):
        dns = deployment("coredns", "c1 c2", "kube-system", **apart("coredns", HOST))
        db = stateful_set("db", "c1 c1 a", annotations={"shiftbook/quorum": "2"})
        found = findings(nodes("a b c1 c2"), deployment("web", "c1 c1"), db, dns)
        assert next(iter(found)) == ("platform-single-zone", "coredns")
        assert [rule for rule, name in found if name == "coredns"] == ["platform-single-zone"]

    def test_without_karpenter_nothing_that_needs_a_node_recovers(self):
        own_nodes = {"nodeSelectorTerms": [{"matchExpressions": [{"key": NODE_POOL, "operator": "DoesNotExist"}]}]}
        labels, barred = {"app.kubernetes.io/name": "karpenter"}, {"nodeAffinity": {REQUIRED: own_nodes}}
        others = (
            nodes("a b", labels={NODE_POOL: "default"}),
            nodes("c"),
            deployment("web", "a b c", containers=containers("3")),
            pool(),
        )
        assert outlook(*others).with_launches == 3
        cluster = *others, deployment("karpenter", "c", "kube-system", labels, affinity=barred)
        assert outlook(*cluster).with_launches == 2
        first, *rest = (found for found in findings(*cluster).values() if "c" in found.zones)
        assert first.rule == "platform-single-zone"
        assert first.severity == "critical"
        assert rest == []


class TestAFailClosedWebhook:  # 14
    def cluster(self, on="c c", resource="pods", **webhook):
        rules = [{"operations": ["CREATE"], "apiGroups": ["*"], "resources": [resource]}]
        webhook = {
            "name": "policy",
            "clientConfig": {"service": {"namespace": "guard", "name": "guard"}},
            "rules": rules,
        } | webhook
        service = thing("Service", "guard", "guard", spec={"selector": {"app": "guard"}})
        configuration = thing("ValidatingWebhookConfiguration", "policy", webhooks=[webhook])
        return nodes(), deployment("web", "a b c"), deployment("guard", on, "guard"), [service, configuration]

    def test_it_blocks_every_namespace_and_cannot_heal(self):
        assert counts(*self.cluster()) == (2, 2, 0)
        assert counts(*self.cluster(), of="guard") == (0, 0, 0)
        ((key, found),) = findings(*self.cluster()).items()
        assert key == ("webhook-single-zone", "policy")
        assert found.severity == "critical"
        assert found.zones == ["c"]

    def test_it_heals_if_its_own_namespace_is_left_out(self):
        cluster = self.cluster(
            namespaceSelector={
                "matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["guard"]}]
            }
        )
        assert counts(*cluster) == (2, 3, 0)
        assert findings(*cluster)["webhook-single-zone", "policy"].severity == "high"

    @pytest.mark.parametrize(
        "harmless",
        [
            {"resource": "ingresses"},
            {"failurePolicy": "Ignore"},
            {"namespaceSelector": {"matchLabels": {"policy": "on"}}},
            {"objectSelector": {"matchLabels": {"inject": "yes"}}},
            {"on": "a c"},
        ],
    )
    def test_it_stays_quiet(self, harmless):
        assert counts(*self.cluster(**harmless)) == (2, 3, 0)
        assert ("webhook-single-zone", "policy") not in findings(*self.cluster(**harmless))


@pytest.mark.parametrize(
    ("nat_zones", "endpoints", "severity"),
    [("ccc", [], "high"), ("ccc", ["ecr.api", "ecr.dkr", "s3"], "medium"), ("abc", [], None), (["", "", ""], [], None)],
)
def test_15_one_nat_gateway_for_all_zones(nat_zones, endpoints, severity):
    subnets = [
        Subnet(zone, zone, 99, True, True, f"nat-{there}", there) for zone, there in zip("abc", nat_zones, strict=True)
    ]
    found = with_aws(nodes(), deployment("web", "a b c"), subnets=subnets, vpc_endpoints=endpoints)
    assert {key: (one.severity, one.zones) for key, one in found.items()} == (
        {("shared-nat", "nat-c"): (severity, ["c"])} if severity else {}
    )


def test_16_topology_aware_routing_is_a_note_and_no_finding():
    endpoints = [{"zone": zone, "hints": {"forZones": [{"name": zone}]}} for zone in "abc"]
    hinted = thing("EndpointSlice", "web-1", labels={"kubernetes.io/service-name": "web"}, endpoints=endpoints)
    found = audited(nodes(), deployment("web", "a b c"), [hinted])
    assert found.findings == []
    assert ["shop/web" in note and "no outage" in note for note in found.notes].count(True) == 1


@pytest.mark.parametrize(
    ("limit", "scenario", "with_launches"),
    [(12, "outage", 2), (15, "outage", 2), (16, "outage", 3), (12, "removed", 3)],
)
def test_17_a_node_pool_at_its_limit(limit, scenario, with_launches):
    sizes = [{"key": "karpenter.k8s.aws/instance-cpu", "operator": "In", "values": ["4", "8"]}]
    cluster = (
        nodes(labels={NODE_POOL: "default"}),
        deployment("web", "a b c", containers=containers("3")),
        pool(limits={"cpu": limit}, requirements=sizes),
    )
    assert outlook(*cluster, scenario=scenario).with_launches == with_launches
    fixes = {key: found.fix for key, found in findings(*cluster).items() if found.severity != "low"}
    assert fixes == ({("nodepool-limit", "default"): "Raise its limits to cpu 16."} if limit < 16 else {})


def test_18_a_subnet_with_no_addresses_left():
    web = deployment("web", "a " + "c " * 30, affinity={"nodeAffinity": {REQUIRED: terms(ZONE, "a", "c")}})
    subnets = [
        Subnet("pods-a", "a", 10, True, False),
        Subnet("nodes-a", "a", 200, False, True),
        Subnet("pods-b", "b", 0, True, True),
    ]
    ((key, found),) = with_aws(nodes(), web, subnets=subnets).items()
    assert key == ("subnet-addresses", "pods-a")
    assert "30 pods would move to a, where 10 addresses are free" in found.message


class TestSidecarsAndDaemonSets:  # 19
    @pytest.mark.parametrize(("policy", "settled"), [({}, 1), ({"restartPolicy": "Always"}, 0)])
    def test_a_sidecar_adds_and_a_plain_init_container_does_not(self, policy, settled):
        web = deployment("web", "c", containers=containers("600m"), initContainers=containers("600m", **policy))
        assert outlook(nodes("a", cpu=1), nodes("c"), web).settled == settled

    @pytest.mark.parametrize(("selects", "with_launches"), [("linux", 0), ("windows", 1)])
    def test_a_new_node_pays_what_the_live_daemon_asks_if_its_template_selects_it(self, selects, with_launches):
        template = {"spec": {"containers": [{"name": "agent"}], "nodeSelector": {"kubernetes.io/os": selects}}}
        one_node = {
            "nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["c"]}]}]
        }
        live = pods(
            "DaemonSet",
            "agent",
            "c",
            {"containers": containers("1"), "affinity": {"nodeAffinity": {REQUIRED: one_node}}},
            {},
        )
        small = [
            {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["m6i.large"]},
            {"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]},
        ]
        cluster = (
            nodes("a", cpu=1),
            nodes("c"),
            deployment("web", "c", containers=containers("1500m")),
            pool(requirements=small),
        )
        assert (
            outlook(*cluster, live, [thing("DaemonSet", "agent", spec={"template": template})]).with_launches
            == with_launches
        )
