"""Loses a zone with Karpenter running, and counts. It uses nothing of the forecast."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from unittest.mock import patch

import boto3

from differential.generate import SHARED, ZONE
from differential.judge import DUMPED, QUIET, Court, is_ready, path_of, pod_path
from differential.pools import CLASSES, POOL, ZONE_IDS, witness_pool
from shiftbook.clients.kube import MERGE
from shiftbook.clients.mirror import Mirror
from shiftbook.errors import ApiError
from shiftbook.sandbox import CLUSTER_ARN
from shiftbook.sandbox.aws.account import Account
from shiftbook.sandbox.aws.server import AwsServer
from shiftbook.sandbox.cluster.karpenter import Karpenter
from shiftbook.sandbox.cluster.nodes import joined
from shiftbook.sandbox.cluster.real_karpenter import KarpenterProgram
from shiftbook.sandbox.cluster.world import World
from shiftbook.sandbox.control_plane import ControlPlane
from shiftbook.sandbox.handle import sealed
from shiftbook.sandbox.loading import definitions, load
from shiftbook.sandbox.programs import find_programs
from support.waiting import eventually

ROUNDS = 6  # in each, Karpenter may by chance pick a zone that has nothing to offer
RESERVATION = "karpenter.k8s.aws/capacity-reservation-id"


def judge(cases, folder, program):
    """For each case: the dump from before the loss, and what was counted after it. With no program, of the stand-in.

    It needs a process of its own, since moto's account is global.
    """
    stop, aws, follows = threading.Event(), AwsServer(), cases[0].follows_shifts
    environment = sealed(dict(os.environ), folder) | {"AWS_ENDPOINT_URL": aws.url}
    with (
        patch.dict(os.environ, environment, clear=True),
        ControlPlane(folder, find_programs(None)) as plane,
        ThreadPoolExecutor(4) as workers,
    ):
        plane.callback(stop.set)
        plane.start(token_webhook="http://127.0.0.1:9")
        account = _shifted_account(aws, cases)
        kube = plane.finish_starting()
        aws.eks.endpoint, aws.eks.certificate = plane.endpoint, plane.certificate
        load(kube, definitions(with_status=bool(program)))
        court = PoolCourt(kube, stop, aws)
        for shared in (*SHARED, *CLASSES, witness_pool()):
            court.create(shared)
        for case in cases:
            case.place(kube)
        plane.start_controllers()
        list(workers.map(court.build, cases))
        if program:
            plane.callback((karpenter := KarpenterProgram(program, folder, aws.url)).stop)
            karpenter.start(follows)
            eventually(lambda: karpenter.problem or court.pools_are_judged(), 180)
            assert not karpenter.problem, karpenter.problem
        else:
            aws.switches.auto_mode, aws.switches.karpenter_ignores_shifts = True, not follows
            world = World(kube, aws, account, stop)
            threading.Thread(target=world.run, args=([Karpenter(world)],), daemon=True).start()
        list(workers.map(court.add_late_nodes, cases))
        court.wait_for_karpenter(rounds=2)
        list(workers.map(court.set_limits, cases))
        eventually(lambda: not program or court.pools_are_judged(), 180)
        dumps, before = court.dump(cases), court.pods.items()
        left = [court.reservations_of(case) for case in cases]
        court.waited.clear()
        list(workers.map(court.lose_zone, cases))
        court.wait_for_karpenter()
        counts = map(partial(court.count, before=before), cases)
        return [(dump, found | {"reservations": held}) for dump, found, held in zip(dumps, counts, left, strict=True)]


def _shifted_account(aws, cases):
    """The shift is on from the start, so that Karpenter knows of it. Nothing cordons the zone until it is lost."""
    aws.switches.update_delay = aws.switches.registration_delay = 0
    account = Account(ZONE_IDS, {})
    aws.eks.vpc = account.vpc
    aws.zone_ids |= ZONE_IDS
    account.register_cluster()
    arc, ec2 = boto3.client("arc-zonal-shift"), boto3.client("ec2")
    eventually(lambda: arc.list_managed_resources()["items"])
    arc.start_zonal_shift(
        resourceIdentifier=CLUSTER_ARN, awayFrom=ZONE_IDS[cases[0].zone], expiresIn="2h", comment="a test"
    )
    for case in cases:
        tags = [{"ResourceType": "capacity-reservation", "Tags": [{"Key": "case", "Value": case.name}]}]
        for zone, kind, count in case.reservations:
            ec2.create_capacity_reservation(
                AvailabilityZone=zone, InstanceType=kind, InstanceCount=count, InstancePlatform="Linux/UNIX",
                InstanceMatchCriteria="targeted", TagSpecifications=tags,
            )  # fmt: skip
    return account


class PoolCourt(Court):
    patience = 120
    dumped = DUMPED | {
        "apps/v1": [*DUMPED["apps/v1"], "DaemonSet"],
        "karpenter.sh/v1": ["NodePool"],
        "karpenter.k8s.aws/v1": ["EC2NodeClass"],
    }

    def __init__(self, kube, stop, aws):
        self.nodes = Mirror(kube, "/api/v1/nodes", dict, lambda: None, stop)
        self.claims = Mirror(kube, path_of("karpenter.sh/v1", "NodeClaim"), dict, lambda: None, stop)
        self.waited, self._reservations, self._reserved = set(), aws.ec2.reservations, set()
        super().__init__(kube, stop)
        threading.Thread(target=self._follow_launches, args=(stop,), daemon=True).start()

    def pools_are_judged(self):
        pools = self.kube.listing(path_of("karpenter.sh/v1", "NodePool"), dict)[0]
        return all(
            any(
                (c["type"], c.get("observedGeneration")) == ("Ready", pool["metadata"]["generation"])
                for c in pool.get("status", {}).get("conditions", [])
                if c["status"] != "Unknown"
            )
            for pool in pools
        )

    def wait_for_karpenter(self, rounds=ROUNDS):
        """Quiet alone could mean that it is only slow. It must launch for witnesses, and for nobody else."""
        deadline = time.monotonic() + self.patience
        while True:
            self.wait_until_quiet(QUIET)
            since = time.monotonic()
            for _ in range(rounds):
                self._launch_for_a_witness()
            busy = {name for name, at in list(self.moved.items()) if at > since} - self.restless - {"default"}
            if not busy or time.monotonic() > deadline:
                self.restless |= busy
                return

    def _launch_for_a_witness(self):
        container = {"name": "a", "image": "a", "ports": [{"containerPort": 80, "hostPort": 80}]}
        spec = {"nodeSelector": {"case": "default"}, "containers": [container]}
        pod = self.kube.send("POST", path_of("v1", "Pod", "default"), {"metadata": {"generateName": "w"}, "spec": spec})
        eventually(lambda: "nodeName" in self.kube.send("GET", pod_path(pod))["spec"], self.patience)

    def set_limits(self, case):
        for pool, (resource, slack) in case.slack.items():
            own = [node for node in self.nodes.items() if node["metadata"]["labels"].get(POOL) == pool]
            used = len(own) if resource == "nodes" else sum(int(node["status"]["capacity"]["cpu"]) for node in own)
            limits = {"spec": {"limits": {resource: str(used + slack)}}}
            self.kube.send("PATCH", f"{path_of('karpenter.sh/v1', 'NodePool')}/{pool}", limits, MERGE)

    def reservations_of(self, case):
        own = (found for found in self._reservations.values() if found["Tags"][0]["Value"] == case.name)
        return {found["CapacityReservationId"]: found["AvailableInstanceCount"] for found in own}

    def nodes_of(self, case):
        return [node for node in self.nodes.items() if node["metadata"]["labels"].get("case") == case.name]

    def count(self, case, before):
        found = super().count(case, before)
        workloads = {
            name: {"with_launches": counts["settled"], "needs_a_launch": name in self.waited}
            for name, counts in found["workloads"].items()
        }
        return found | {"workloads": workloads, "follows_shifts": case.follows_shifts}

    def _follow_launches(self, stop):
        """As a kubelet would for the new nodes, and EC2 for the reservations."""
        while not stop.wait(0.2):
            for node in self.nodes.items():
                if not node["status"].get("conditions") and ZONE in node["metadata"]["labels"]:
                    with suppress(ApiError):
                        self.kube.send("PATCH", f"/api/v1/nodes/{node['metadata']['name']}/status", joined(node), MERGE)
            for claim in self.claims.items():
                about = claim["metadata"]
                if "nodeName" not in claim.get("status", {}):
                    self.moved[about["labels"]["case"]] = time.monotonic()
                if (used := about["labels"].get(RESERVATION)) and about["name"] not in self._reserved:
                    self._reserved.add(about["name"])
                    self._reservations[used]["AvailableInstanceCount"] -= 1
            for pod in self.pods.items():
                if not is_ready(pod) and any(
                    c.get("reason") == "Unschedulable" for c in pod["status"].get("conditions", [])
                ):
                    self.waited.add("{namespace}/{labels[app]}".format_map({"labels": {"app": ""}} | pod["metadata"]))
