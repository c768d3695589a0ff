"""A power interruption's changes, against the sandbox's FIS."""

import json
import socket

import pytest

from shiftbook.changes.engine import roll_back
from shiftbook.changes.journal import Entry
from shiftbook.changes.shift import ShiftCluster, TakenOver
from shiftbook.clients.collect import take_snapshot
from shiftbook.clients.conditions import read_conditions
from shiftbook.clients.power_targets import read_power_targets
from shiftbook.drill.power_plan import plan_power
from shiftbook.errors import Refused
from shiftbook.model.power import CACHE_TAG, STOP_INSTANCES
from shiftbook.runtime.applying import apply_step
from shiftbook.runtime.late_writes import account_for_late_writes
from shiftbook.runtime.run import Run
from shiftbook.runtime.takeover import convert_drill_to_incident
from shiftbook.sandbox import ACCOUNT, CLUSTER, CLUSTER_ARN, REGION
from shiftbook.settings import load_settings
from support.account import engage_safety_lever, instance_states, power_settings
from support.bench import ZONE_A, ZONE_B
from support.holds import end, start
from support.roles import become, printed_fis_role, refused
from support.waiting import eventually


@pytest.fixture
def ready(registered):
    registered.configure(**power_settings(registered))
    return registered


def open_run(bench):
    run = Run("drill", load_settings(), id="one-run")
    run.connect().check_identity()
    run.acquire_lock()
    bench.callback(run.release_lock)
    return run


def plan(run):
    clients = run.clients
    snapshot = take_snapshot(clients, run.settings)
    conditions = read_conditions(clients, run.settings, snapshot)
    conditions.power_targets = read_power_targets(clients, snapshot)
    return plan_power(snapshot, conditions, run.settings, clients.zone(ZONE_A), run.id, 600)


def interrupt(run):
    step, engine = plan(run), run.journal("drill")
    assert not step.blocked
    apply_step(run, engine, step)
    return engine


def states(bench, zone=ZONE_A):
    return set(instance_states(bench, zone).values())


def statuses(bench):
    return [experiment["state"]["status"] for experiment in bench.experiments()]


def templates(bench):
    return bench.client("fis").list_experiment_templates()["experimentTemplates"]


def with_stores(bench):
    """Gives the account a database and a cache in the zone. Returns the settings that opt them in, with a subnet."""
    members = [{"DBInstanceIdentifier": name, "IsClusterWriter": name == "one"} for name in ("one", "two")]
    database = {"DBClusterIdentifier": "orders", "DBClusterArn": f"arn:aws:rds:{REGION}:{ACCOUNT}:cluster:orders"}
    tags = [{"Key": CACHE_TAG, "Value": "carts"}]
    cache = {
        "ReplicationGroupId": "carts",
        "ARN": f"arn:aws:elasticache:{REGION}:{ACCOUNT}:replicationgroup:carts",
        "MultiAZ": "enabled",
        "NodeGroups": [{"NodeGroupMembers": [{"PreferredAvailabilityZone": zone} for zone in (ZONE_A, ZONE_B)]}],
        "Tags": tags,
    }
    answers = {
        "rds:DescribeDBClusters": {"DBClusters": [database | {"DBClusterMembers": members}]},
        "rds:DescribeDBInstances": {"DBInstances": [{"DBInstanceIdentifier": "one", "AvailabilityZone": ZONE_A}]},
        "elasticache:DescribeReplicationGroups": {"ReplicationGroups": [cache]},
        "elasticache:ListTagsForResource": {"TagList": tags},
    }
    bench.switch(answers=answers)
    found = bench.client("ec2").describe_instances(Filters=[{"Name": "availability-zone", "Values": [ZONE_A]}])
    subnet = found["Reservations"][0]["Instances"][0]["SubnetId"]
    return {"cut_subnets": [subnet], "rds_clusters": ["orders"], "cache_groups": ["carts"]}


def test_every_action_runs_and_is_undone_with_only_the_printed_permissions(ready):
    wanted = power_settings(ready, power=with_stores(ready))
    wanted["drill"]["fis_role_arn"] = printed_fis_role(ready, wanted)
    become(ready, "drill", **wanted)
    run = open_run(ready)
    assert f"also hits: Amazon EKS {CLUSTER}" in " ".join(plan(run).notes)
    engine = interrupt(run)
    found = engine.interruptions[0].read(run.clients)
    assert found.cut_at
    assert len({action.action for action in found.actions if action.has_acted}) == 6
    assert (states(ready), states(ready, ZONE_B)) == ({"stopped"}, {"running"})
    roll_back([engine])
    assert (states(ready), statuses(ready), templates(ready), ready.journals()) == ({"running"}, ["stopped"], [], [])
    assert refused(ready) == []


def test_a_subnet_that_keeps_the_acl_of_fis_is_not_put_back(ready):
    ready.configure(**power_settings(ready, power=(opted_in := with_stores(ready))))
    engine, ec2, (subnet,) = interrupt(open_run(ready)), ready.client("ec2"), opted_in["cut_subnets"]

    def associate(acl):
        (now,) = ec2.describe_network_acls(Filters=[{"Name": "association.subnet-id", "Values": [subnet]}])[
            "NetworkAcls"
        ]
        own = next(one["NetworkAclAssociationId"] for one in now["Associations"] if one["SubnetId"] == subnet)
        ec2.replace_network_acl_association(AssociationId=own, NetworkAclId=acl)
        return now["NetworkAclId"]

    tags = [{"ResourceType": "network-acl", "Tags": [{"Key": "managedByFIS", "Value": "true"}]}]
    vpc = ec2.describe_subnets(SubnetIds=[subnet])["Subnets"][0]["VpcId"]
    former = associate(ec2.create_network_acl(VpcId=vpc, TagSpecifications=tags)["NetworkAcl"]["NetworkAclId"])
    roll_back([engine])
    (left,) = engine.journal.to_undo
    associate(former)
    assert f"still have FIS's network ACL, which cuts them off: {subnet}" in left.note
    roll_back([engine])
    assert ready.journals() == []


@pytest.mark.fault
def test_lost_replies_make_one_experiment_and_a_retry_of_the_run_makes_its_own(ready):
    for call in ("CreateExperimentTemplate", "StartExperiment", "StopExperiment", "DeleteExperimentTemplate"):
        ready.fault(f"fis:{call}", "lost-reply", times=2)  # botocore retries once by itself
    run = open_run(ready)
    for count in (1, 2):
        engine = interrupt(run)
        assert states(ready) == {"stopped"}
        roll_back([engine])
        assert (states(ready), statuses(ready), templates(ready)) == ({"running"}, ["stopped"] * count, [])


@pytest.mark.parametrize(
    ("happens", "reason"),
    [
        (engage_safety_lever, "is cancelled. Experiment cancelled, because the safety lever"),
        (lambda bench: bench.switch(skipped_actions=[STOP_INSTANCES]), "Action stop-instances-1 is skipped"),
        (lambda bench: bench.shift(), "Not during a shift"),
    ],
    ids=["lever", "skipped", "shift"],
)
def test_what_happens_after_the_plan_is_refused_with_its_reason(ready, happens, reason):
    step, engine = plan(run := open_run(ready)), run.journal("drill")
    happens(ready)
    with pytest.raises(Refused, match=reason):
        apply_step(run, engine, step)
    roll_back([engine])
    assert (states(ready), templates(ready), ready.journals()) == ({"running"}, [], [])


@pytest.mark.fault
def test_recover_restores_the_power_and_names_an_instance_that_stays_stopped(ready):
    interrupt(run := open_run(ready))
    assert "is still interrupting this cluster's power" in plan(run).blocked
    run.release_lock()
    ready.switch(failed_zone=ZONE_A, instances_stop=True, eviction_delay=600)  # so that they do not start
    ran = ready.do("recover")
    assert ran.code == 4, ran.text
    names = " ".join(sorted(instance_states(ready, ZONE_A)))
    assert f"aws ec2 start-instances --region {REGION} --instance-ids {names}" in json.dumps(ran.json)
    assert (statuses(ready), templates(ready)) == (["stopped"], [])

    ready.switch(failed_zone=None, instances_stop=False)
    assert (ran := ready.do("recover")).code == 0, ran.text
    assert (states(ready), ready.journals()) == ({"running"}, [])


@pytest.mark.fault
def test_a_forged_journal_stops_no_other_clusters_experiment_and_starts_none(ready):
    step, fis = plan(run := open_run(ready)), ready.client("fis")
    theirs = json.loads(step.snippet)
    theirs["tags"]["shiftbook/cluster"] = "another"
    template = fis.create_experiment_template(**theirs)["experimentTemplate"]["id"]
    fis.start_experiment(experimentTemplateId=template, tags=theirs["tags"])
    eventually(lambda: statuses(ready) == ["running"])
    engine = run.journal("drill")
    engine.journal.entries += [Entry(change) for change in step.changes]
    engine.reopen()
    run.release_lock()
    ready.forget_calls()
    assert (ran := ready.do("recover")).code == 0, ran.text
    assert ready.journals() == []
    assert [call for call in ready.writes() if call.startswith(("fis:", "ec2:"))] == []


@pytest.mark.fault
def test_an_incident_restores_the_power_with_its_own_permissions(ready):
    engine = interrupt(run := open_run(ready))
    become(ready, "incident", **power_settings(ready))
    start(ready, zone=ZONE_B)
    eventually(lambda: states(ready) == {"running"} and not ready.unreachable())
    assert (ran := end(ready, "--force")).code == 0, ran.text
    assert (templates(ready), ready.journals(), refused(ready)) == ([], [], [])
    assert not engine.interruptions[0].is_applied(run.clients)


@pytest.mark.fault
def test_a_persons_takeover_restores_the_power_and_keeps_the_shift(ready):
    engine = interrupt(run := open_run(ready))
    engine.apply([ShiftCluster(CLUSTER, CLUSTER_ARN, run.clients.zone(ZONE_A), run.id, 5)], verify=False)
    ready.arc.update_zonal_shift(zonalShiftId=ready.shifts()[0]["zonalShiftId"], expiresIn="2h")
    with pytest.raises(TakenOver) as taken:
        engine.cancel(engine.shifts[0])
    convert_drill_to_incident(run, engine, taken.value)
    assert (states(ready), templates(ready), engine.interruptions) == ({"running"}, [], [])
    assert len(ready.shifts()) == 1


@pytest.mark.fault
def test_a_late_start_is_stopped_although_an_incident_keeps_its_journal(ready):
    engine = interrupt(run := open_run(ready))
    engine.save_as_held()
    account_for_late_writes(run, [engine])
    eventually(lambda: states(ready) == {"running"})


def test_a_pod_is_refused_in_the_zone_and_where_its_zone_cannot_be_told(ready, monkeypatch):
    run, zones = open_run(ready), {}
    for node in ready.items("/api/v1/nodes"):
        zones[node["metadata"]["name"]] = node["metadata"]["labels"]["topology.kubernetes.io/zone"]
    pods = {zones[pod["spec"]["nodeName"]]: pod["metadata"]["name"] for pod in ready.items("/api/v1/pods")}
    own = ready.kube.find("/api/v1/namespaces/default/services/kubernetes")["spec"]["clusterIP"]

    def blocked(hostname, service_host=own):
        monkeypatch.setattr(socket, "gethostname", lambda: hostname)
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", service_host)
        return plan(run).blocked

    assert f"seems to be in {ZONE_A}" in blocked(pods[ZONE_A])
    assert blocked(pods[ZONE_B]) == ""
    assert "its zone cannot be told" in blocked("unknown")
    assert blocked("unknown", service_host="127.0.0.2") == ""  # a pod of another cluster


def test_without_permission_a_dry_run_still_shows_the_template(ready):
    ready.configure()
    ready.forget_calls()
    ready.fault("fis:*", "denied", times=999)
    ran = ready.do("drill", "--zone", ZONE_A, "--depth", "power", "--dry-run")
    assert ran.code == 3, ran.text
    assert "set power.allow = true" in ran.problems
    assert "AccessDenied" not in ran.problems
    assert '"startInstancesAfterDuration"' in ran.text
    assert ready.writes() == []
