"""Someone who can write only our ConfigMaps cannot make Shiftbook do their will."""

import json

import pytest

from shiftbook.changes.journal import parse_journal
from shiftbook.changes.journal_validation import could_be_ours, why_invalid
from shiftbook.sandbox import CLUSTER_ARN, KARPENTER_ROLE, KARPENTER_ROLE_ARN
from support.bench import ID_A, ID_B, RECORDS, ROOT, ZONE_A
from support.drills import put_alarm, template
from support.holds import DEPLOYMENTS, end, everything, start
from support.waiting import eventually

ZONE = {"name": ZONE_A, "id": ID_A}
WEB = ["Deployment", "shop", "theirs"]
ALARM = {"description": "", "namespace": "Shop", "metric": "ErrorRate", "dimensions": {}, "statistic": "Average"}
ALARM |= {"comparison": ">", "threshold": 1, "period": 60, "periods": 1, "missing_data": "missing"}
POOL, ACCESS = {"selects": None, "tolerates": False}, {"tolerates": False, "pools": []}
BACKWARDS = [
    {"kind": "scale", "workload": WEB, "before": 5000, "after": 6},
    {"kind": "raise-autoscaler-floor", "autoscaler": WEB, "before": 9, "after": 1},
    {"kind": "raise-keda-floor", "scaled_object": WEB, "before": 9, "after": 1},
    {"kind": "cordon-node", "node": "any", "before": True, "after": False},
    {"kind": "register-cluster", "name": "sandbox", "before": True, "after": False},
    {"kind": "register-load-balancer", "name": "a", "arn": "a", "before": True, "after": False},
    {"kind": "enable-autoshift", "before": True, "after": False},
    {"kind": "enable-karpenter", "deployment": WEB, "container": "app", "before": "true", "after": ""},
    {"kind": "grant-karpenter", "role": KARPENTER_ROLE_ARN, "policy": "controller", "after": {"Statement": []}},
    {"kind": "put-alarm", "name": "theirs", "arn": "a", "before": None, "after": ALARM},
    {"kind": "create-event-queue", "route": {"cluster": CLUSTER_ARN + "-2"}},
    {"kind": "pause-descheduler", "target": WEB, "replicas": 5000, "run": "1", "zone": ZONE_A, "excused": []},
    {"kind": "pause-gitops", "tool": "Flux Kustomization", "target": WEB, "before": "disabled", "after": "enabled"},
    {
        "kind": "move-to-reserved-pool",
        "workload": WEB,
        "key": "a",
        "value": "b",
        "before": POOL | {"selects": "x"},
        "after": POOL,
    },
    {
        "kind": "admit-to-buffer",
        "workload": WEB,
        "key": "a",
        "value": "b",
        "before": ACCESS | {"pools": ["x"]},
        "after": ACCESS,
    },
    {"kind": "enable-autoshift", "arn": f"{CLUSTER_ARN}-of-another-team"},
    {"kind": "create-object", "manifest": {"kind": "Secret", "metadata": {"name": "a"}}},
]


def journal(*changes, state="made", **fields):
    head = {
        "version": 2,
        "run": "1",
        "flow": "drill",
        "cluster": CLUSTER_ARN,
        "owner": "",
        "started": "2026-01-01T00:00:00Z",
    }
    return json.dumps(head | {"entries": [{"change": change, "state": state} for change in changes]} | fields)


def forge(bench, text, name="drill-1"):
    if not bench.kube.find("/api/v1/namespaces/shiftbook"):
        bench.kube.send("POST", "/api/v1/namespaces", {"metadata": {"name": "shiftbook"}})
    about = {"name": name, "labels": {"shiftbook/record": "journal"}}
    bench.kube.send("POST", RECORDS, {"metadata": about, "data": {"journal.json": text}})


@pytest.mark.parametrize("change", BACKWARDS, ids=lambda change: change["kind"])
def test_a_change_that_we_never_make_is_refused(change):
    assert not could_be_ours(parse_journal(journal(change)).entries[0].change, CLUSTER_ARN)


@pytest.mark.parametrize("version", [1, 2])
def test_stored_journals_still_open(version):
    stored = parse_journal((ROOT / f"tests/data/journal-v{version}.json").read_text())
    assert why_invalid(stored, stored.name, stored.cluster) is None


def test_recover_touches_nothing_of_anyone_elses(registered):
    bench = registered
    for name, replicas in (("theirs", 2), ("parked", 0)):
        spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template(name)}
        bench.kube.send("POST", DEPLOYMENTS, {"metadata": {"name": name}, "spec": spec}, fieldManager="kubectl")
        bench.callback(bench.kube.send, "DELETE", f"{DEPLOYMENTS}/{name}")
    put_alarm(bench, "theirs")
    nodes = [node["metadata"]["name"] for node in bench.items("/api/v1/nodes")]
    policy = bench.iam.get_role_policy(RoleName=KARPENTER_ROLE, PolicyName="controller")["PolicyDocument"]
    parked = ["Deployment", "shop", "parked"]
    forged = [
        journal({"kind": "scale", "workload": WEB, "before": 0, "after": 2}),
        journal(
            {"kind": "pause-descheduler", "target": parked, "replicas": 3, "run": "1", "zone": ZONE_A, "excused": []}
        ),
        journal(
            {
                "kind": "create-object",
                "manifest": {"kind": "Deployment", "metadata": {"namespace": "shop", "name": "theirs"}},
            }
        ),
        journal(
            {
                "kind": "shift-cluster",
                "name": "a",
                "arn": CLUSTER_ARN,
                "zone": ZONE,
                "run": "1",
                "minutes": 1,
                "cordoned": nodes,
            }
        ),
        journal({"kind": "grant-karpenter", "role": KARPENTER_ROLE_ARN, "policy": "controller", "after": policy}),
        journal({"kind": "put-alarm", "name": "theirs", "arn": "a", "before": None, "after": ALARM}),
        journal(flow=f"../../../../..{DEPLOYMENTS}/theirs?"),
        journal(started="2026-01-01T00:00:00"),
        "[" * 100_000,
        journal({"kind": "scale", "workload": ["Deployment", "..", "x"], "before": 1, "after": 6}),
        journal({"kind": "create-object", "manifest": {}}),
    ]
    for number, text in enumerate(forged):
        forge(bench, text.replace('"run": "1", "flow"', f'"run": "{number}", "flow"'), f"drill-{number}")
    before = untouched_but_for_journals(bench)
    ran = bench.do("recover")
    assert ran.code == 4, ran.text
    assert ran.problems.count("cannot be used") == 5
    assert len(ran.json["not_put_back"]) == 5
    assert untouched_but_for_journals(bench) == before


def untouched_but_for_journals(bench):
    bench.journals = list  # some are not JSON
    return everything(bench)


def test_recover_never_ends_an_incident(registered):
    start(registered)
    (held,) = registered.journals()
    forge(registered, journal(*(entry["change"] for entry in held["entries"])))
    assert registered.do("recover").code == 4
    assert len(registered.shifts()) == 1


def test_a_forged_hold_makes_nothing_and_cancels_no_other_shift(registered):
    theirs = registered.shift(ID_B)
    shift = {"kind": "incident-shift", "arn": CLUSTER_ARN + "-2", "zone": ZONE, "run": "1", "reason": "", "minutes": 5}
    held = {"flow": "incident", "hold": {"zone": ZONE, "reason": ""}}
    forge(registered, json.dumps(json.loads(journal(shift | {"id": theirs}, **held)) | {"state": "held"}), "incident-1")
    end(registered, "--force")
    assert [shift["zonalShiftId"] for shift in registered.shifts()] == [theirs]

    registered.arc.cancel_zonal_shift(zonalShiftId=theirs)
    registered.kube.send("DELETE", RECORDS)
    eventually(lambda: not registered.cordoned())
    admin = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}
    grant = {"kind": "grant-karpenter", "role": KARPENTER_ROLE_ARN, "policy": "shiftbook-zonal-shift-sandbox"}
    pause = {"kind": "pause-descheduler", "target": ["Deployment", "shop", "strict"], "replicas": 6, "run": "1"}
    begun = journal(grant | {"after": admin}, pause | {"zone": ZONE_A, "excused": []}, state="begun", **held)
    forge(registered, json.dumps(json.loads(begun) | {"state": "held"}), "incident-1")
    start(registered, "--now")
    assert len(registered.shifts()) == 1
    assert registered.calls("PutRolePolicy") == []
    assert registered.deployment("strict")["spec"]["replicas"] == 6
