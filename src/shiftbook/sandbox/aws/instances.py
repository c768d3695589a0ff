"""The instances behind the made-up nodes, as EC2 would describe them."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from moto.backends import get_backend

from shiftbook.sandbox import ACCOUNT, CLUSTER, REGION
from shiftbook.sandbox.aws.protocol import AwsError, Json
from shiftbook.sandbox.switches import Switches

_POOL, _GROUP = "karpenter.sh/nodepool", "eks.amazonaws.com/nodegroup"
_CODES = {"running": 16, "terminated": 48, "stopped": 80}


class Instance(NamedTuple):
    zone: str
    labels: dict[str, str]  # of its node

    @property
    def is_spot(self) -> bool:
        kinds = (self.labels.get(key, "") for key in ("karpenter.sh/capacity-type", "eks.amazonaws.com/capacityType"))
        return "spot" in map(str.lower, kinds)

    @property
    def is_auto_mode(self) -> bool:
        return self.labels.get("eks.amazonaws.com/compute-type") == "auto"

    @property
    def node_group(self) -> str | None:
        return self.labels.get(_GROUP)


class Instances:
    def __init__(self, switches: Switches) -> None:
        self._switches = switches
        self.subnets: dict[str, str] = {}  # by zone
        self.vpc = ""
        self.live: dict[str, Instance] = {}  # by id, one for each node
        self.reset()

    def reset(self) -> None:
        self.stopped: frozenset[str] = frozenset()  # by FIS. It is replaced whole, since other threads read it
        self._terminated: dict[str, Instance] = {}

    def follow(self, nodes: dict[str, Instance]) -> None:
        """Takes the cluster's nodes. A stopped instance whose node is gone was terminated, and EC2 still lists it."""
        gone = {name: self.live[name] for name in self.stopped - nodes.keys() if name in self.live}
        self._terminated = {name: found for name, found in (self._terminated | gone).items() if name not in nodes}
        self.live, self.stopped = nodes, self.stopped - gone.keys()

    def state(self, name: str) -> str:
        if name not in self.live:
            return "terminated"
        has_failed = self.live[name].zone == self._switches.failed_zone and self._switches.instances_stop
        return "stopped" if has_failed or name in self.stopped else "running"

    def described(self) -> list[Json]:
        everything = self._terminated | self.live
        return [self._describe(name, found) for name, found in everything.items() if name.startswith("i-")]

    def matching(self, form: Json) -> list[Json]:
        """Answers DescribeInstances. An unknown id fails the call, where a filter only leaves the instance out."""
        found, named = self.described(), set(listed(form, "InstanceId"))
        if unknown := named - {one["InstanceId"] for one in found}:
            raise AwsError(400, "InvalidInstanceID.NotFound", f"The instance ID '{min(unknown)}' does not exist")
        return [one for one in found if (one["InstanceId"] in named or not named) and passes(form, _facts(one))]

    def interfaces(self, form: Json) -> list[Json]:
        """Returns the network interfaces of the nodes, the control plane and the load balancers."""
        named, found = set(listed(form, "NetworkInterfaceId")), []
        for zone, owner, own in self._interface_owners():
            name, subnet = f"eni-{re.sub('[^0-9a-f]', '', owner)[-17:]:0>17}", self.subnets.get(zone, "")
            facts = {"subnet-id": subnet, "vpc-id": self.vpc, "availability-zone": zone, "network-interface-id": name}
            if subnet and (name in named or not named) and passes(form, facts):
                place = {"SubnetId": subnet, "VpcId": self.vpc, "AvailabilityZone": zone, "OwnerId": ACCOUNT}
                usual = {"Status": "in-use", "InterfaceType": "interface", "Description": "", "RequesterManaged": True}
                found.append({"NetworkInterfaceId": name} | place | usual | own)
        return found

    def _interface_owners(self) -> Iterator[tuple[str, str, Json]]:
        for name, instance in self.live.items():
            attachment = {"InstanceId": name, "InstanceOwnerId": ACCOUNT, "DeviceIndex": 0, "Status": "attached"}
            if name.startswith("i-"):
                yield instance.zone, name, {"Attachment": attachment, "RequesterManaged": False}
        for zone, subnet in list(self.subnets.items())[:2]:  # EKS uses two of the cluster's subnets at least
            yield zone, subnet, {"Description": f"Amazon EKS {CLUSTER}"}
        for arn, balancer in get_backend("elbv2")[ACCOUNT][REGION].load_balancers.items():
            kind = "network_load_balancer" if "/net/" in arn else "interface"
            own = {"Description": f"ELB {arn.partition('loadbalancer/')[2]}", "InterfaceType": kind}
            yield from ((subnet.availability_zone, subnet.id + arn[-8:], own) for subnet in balancer.subnets)

    def _describe(self, name: str, instance: Instance) -> Json:
        state = self.state(name)
        found: Json = {
            "InstanceId": name,
            "State": {"Name": state, "Code": _CODES[state]},
            "Placement": {"AvailabilityZone": instance.zone},
            "RootDeviceType": "ebs",
            "Tags": [{"Key": key, "Value": value} for key, value in _tags(instance).items()],
        }
        if state != "terminated" and instance.zone in self.subnets:
            found |= {"SubnetId": self.subnets[instance.zone], "VpcId": self.vpc}
        if instance.is_spot:  # an On-Demand instance has no lifecycle
            found["InstanceLifecycle"] = "spot"
        if instance.is_auto_mode:
            found["Operator"] = {"Managed": True, "Principal": "eks.amazonaws.com"}
        return found


def node_groups() -> dict[str, Any]:
    """Returns moto's managed node groups, by name."""
    cluster = get_backend("eks")[ACCOUNT][REGION].clusters.get(CLUSTER)
    return dict(cluster.nodegroups) if cluster else {}


def scaling_group_of(node_group: Any) -> str:
    return str(node_group.resources["autoScalingGroups"][0]["name"])


def listed(form: Json, name: str) -> list[str]:
    """Returns the members of a list in a query's flat form."""
    return [value for key, value in form.items() if re.fullmatch(rf"{re.escape(name)}(\.member)?\.\d+", key)]


def passes(form: Json, facts: dict[str, str]) -> bool:
    """Returns whether every filter of the call matches. A tag is the fact `tag:KEY`."""
    for key, name in form.items():
        if re.fullmatch(r"Filters?(\.member)?\.\d+\.Name", key):
            values = listed(form, key.replace("Name", "Value")) + listed(form, key.replace("Name", "Values"))
            tag_keys = [fact.removeprefix("tag:") for fact in facts if fact.startswith("tag:")]
            own = tag_keys if name == "tag-key" else [facts[name]] if name in facts else []
            if not any(fnmatchcase(fact, value) for fact in own for value in values):
                return False
    return True


def _facts(instance: Json) -> dict[str, str]:
    return {f"tag:{tag['Key']}": tag["Value"] for tag in instance["Tags"]} | {
        "instance-id": instance["InstanceId"],
        "instance-state-name": instance["State"]["Name"],
        "availability-zone": instance["Placement"]["AvailabilityZone"],
        "subnet-id": instance.get("SubnetId", ""),
        "vpc-id": instance.get("VpcId", ""),
    }


def _tags(instance: Instance) -> dict[str, str]:
    tags = {f"kubernetes.io/cluster/{CLUSTER}": "owned"}
    if _POOL in instance.labels:
        pool = "eks:kubernetes-node-pool-name" if instance.is_auto_mode else _POOL
        return tags | {"eks:eks-cluster-name": CLUSTER, pool: instance.labels[_POOL]}
    if group := node_groups().get(name := instance.node_group or ""):
        own = {"eks:cluster-name": CLUSTER, "eks:nodegroup-name": name}
        return tags | own | {"aws:autoscaling:groupName": scaling_group_of(group)}
    return tags
