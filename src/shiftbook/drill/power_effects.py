"""Chooses what a power interruption hits in a zone, and says what it leaves out. Pure."""

import math
import shlex
from collections.abc import Iterable
from ipaddress import ip_address, ip_network

from msgspec import Struct

from shiftbook.drill.power_template import ARNS_PER_TARGET, Action
from shiftbook.model import power
from shiftbook.model.aws import Zone
from shiftbook.model.kube import Node
from shiftbook.model.labels import NODE_POOL
from shiftbook.model.pools import NodePool
from shiftbook.model.power_targets import Ec2Instance, PowerTargets, SubnetToCut
from shiftbook.model.snapshot import Snapshot
from shiftbook.settings.schema import PowerSettings
from shiftbook.text import listing, plural


class Effects(Struct):
    actions: list[Action] = []
    approved_as: list[str] = []  # what must be the same after the approval
    nodes: list[Node] = []  # those that are stopped
    notes: list[str] = []
    not_tested: list[str] = []
    refusals: list[str] = []

    def add(self, action: str, what: str, arns: dict[str, str], minutes: int) -> None:
        """Adds as many actions as the resources need. `what` has a place for their names, which are the keys."""
        names = sorted(arns)
        for start in range(0, len(names), ARNS_PER_TARGET):
            some = names[start : start + ARNS_PER_TARGET]
            selection = {"resourceArns": [arns[name] for name in some]}
            self.actions.append(Action(action, what.format(listing(some)), minutes, selection))


def effects_in(zone: Zone, snapshot: Snapshot, targets: PowerTargets, wanted: PowerSettings, minutes: int) -> Effects:
    effects = Effects()
    _stop_instances(effects, zone, snapshot, targets, minutes)
    _refuse_karpenter(effects, snapshot, minutes)
    _refuse_groups(effects, zone, targets, minutes)
    _cut_subnets(effects, zone, targets, min(max(math.ceil(wanted.cut_duration / 60), 1), minutes))
    _fail_over_databases(effects, zone, targets)
    _interrupt_caches(effects, zone, snapshot, targets, minutes)
    for part, setting, names, found in (
        ("subnets", "cut_subnets", wanted.cut_subnets, [one.id for one in targets.subnets]),
        ("databases", "rds_clusters", wanted.rds_clusters, [one.name.lower() for one in targets.databases]),
        ("caches", "cache_groups", wanted.cache_groups, [one.name.lower() for one in targets.caches]),
    ):
        if part not in targets.unread and (missing := [name for name in names if name.lower() not in found]):
            where = f"AWS does not have in {snapshot.cluster.region}"
            effects.refusals.append(f"power.{setting} names {listing(missing)}, which {where}. Correct the setting.")
    return effects


def _every(names: Iterable[str]) -> str:
    """Lists all the names, since an approval is compared by this text."""
    items = sorted(set(names))
    return listing(items, most=len(items))


def _stop_instances(effects: Effects, zone: Zone, snapshot: Snapshot, targets: PowerTargets, minutes: int) -> None:
    if "instances" in targets.unread:
        return
    cluster, instances = snapshot.cluster, {one.id: one for one in targets.instances}
    spared: dict[str, list[str]] = {}
    for node in sorted((node for node in snapshot.nodes if node.zone == zone.name), key=lambda node: node.name):
        if why := _why_not_stopped(node, instances.get(node.instance), cluster.name):
            spared.setdefault(why, []).append(node.name)
        else:
            effects.nodes.append(node)
    for why, names in spared.items():
        effects.not_tested.append(f"FIS does not stop {plural(len(names), 'node')} ({listing(names)}): {why}.")
    if not effects.nodes:
        effects.refusals.append(f"The cluster has no instance in {zone.name} that FIS can stop. Choose another zone.")
        return
    prefix = f"arn:{cluster.arn.split(':')[1]}:ec2:{cluster.region}:{cluster.account}:instance/"
    effects.add(power.STOP_INSTANCES, "Stop {}", {n.instance: prefix + n.instance for n in effects.nodes}, minutes)
    if others := [node.instance for node in effects.nodes if NODE_POOL not in node.labels]:
        effects.approved_as.append(f"stop {_every(others)}")
    if pools := [node.labels[NODE_POOL] for node in effects.nodes if NODE_POOL in node.labels]:
        effects.approved_as.append(f"stop the instances that Karpenter then has there for NodePool {_every(pools)}")
    stopped = (f"{node.instance} ({node.name})" for node in effects.nodes)
    effects.notes.append(f"FIS stops {plural(len(effects.nodes), 'instance')}: {_every(stopped)}.")
    who = listing(name for name, nodes in (("Karpenter", pools), ("Auto Scaling", others)) if nodes)
    effects.notes.append(
        f"WARNING: {who} may terminate the stopped instances, with their local data. "
        "A termination cannot be undone. A stop always erases an instance store."
    )


def _why_not_stopped(node: Node, instance: Ec2Instance | None, cluster: str) -> str:
    if node.fargate:
        return "FIS cannot stop Fargate"
    if not node.instance:
        return "a node with no EC2 instance, such as a hybrid node, cannot be stopped"
    if not instance or instance.state != "running" or instance.zone != node.zone:
        return "EC2 shows no running instance for such a node in this zone"
    if (tag := f"kubernetes.io/cluster/{cluster}") not in instance.tags:
        return f"an instance without the tag {tag} may not be this cluster's own"
    if instance.is_spot:
        return "EC2 cannot stop the Spot Instances that Karpenter and node groups launch"
    if instance.has_instance_store_root:
        return "EC2 cannot stop an instance whose root volume is an instance store"
    return ""


def _refuse_karpenter(effects: Effects, snapshot: Snapshot, minutes: int) -> None:
    if snapshot.karpenter and (role := snapshot.karpenter.role):
        effects.add(power.REFUSE_ROLE_LAUNCHES, "Refuse the launches of {}", {"Karpenter": role}, minutes)
        effects.approved_as.append(f"refuse the launches of Karpenter's role {role}")
        effects.notes.append(
            "FIS refuses only launches that name this zone alone. Karpenter usually names several, so it may still "
            "launch in the zone until the shift starts. To prevent that, set power.shift_after to a few seconds. "
            "Any other user of Karpenter's role is refused too."
        )
    elif snapshot.karpenter or snapshot.all(NodePool) or "Karpenter" in snapshot.unread:
        effects.not_tested.append(
            "Karpenter's launches are not refused, since its IAM role is not known. Set karpenter.role_arn."
        )
    else:
        effects.notes.append("The cluster has no Karpenter, so the template refuses none of its launches.")


def _refuse_groups(effects: Effects, zone: Zone, targets: PowerTargets, minutes: int) -> None:
    there = [group for group in targets.groups if zone.name in group.zones]
    if arns := {group.name: group.arn for group in there if group.has_launch_template}:
        effects.add(power.REFUSE_GROUP_LAUNCHES, "Refuse the launches of Auto Scaling group {}", arns, minutes)
        effects.approved_as.append(f"refuse the launches of Auto Scaling group {_every(arns)}")
    if older := [group.name for group in there if not group.has_launch_template]:
        effects.not_tested.append(
            f"The launches of Auto Scaling group {listing(older)} are not refused, since FIS needs a launch template."
        )
    if not there and "groups" not in targets.unread:
        effects.notes.append(f"No Auto Scaling group of the cluster uses {zone.name}, so the template names none.")


def _cut_subnets(effects: Effects, zone: Zone, targets: PowerTargets, minutes: int) -> None:
    if elsewhere := [subnet.id for subnet in targets.subnets if subnet.zone != zone.name]:
        effects.notes.append(f"Not cut, since they are in other zones: {listing(elsewhere)}.")
    if not (there := [subnet for subnet in targets.subnets if subnet.zone == zone.name]):
        return
    arns = {subnet.id: subnet.arn for subnet in there}
    effects.add(power.CUT_SUBNETS, "Cut the network of {}", arns, minutes)
    effects.approved_as.append(f"cut the network of {_every(arns)} for {plural(minutes, 'minute')}")
    nodes = {instance.id for instance in targets.instances}
    for subnet in there:
        if users := {*subnet.other_users, *(f"instance {name}" for name in subnet.instances if name not in nodes)}:
            effects.notes.append(f"WARNING: the cut of {subnet.id} also hits: {_every(users)}.")
        else:
            effects.notes.append(f"Nothing but this cluster's nodes has a network interface in {subnet.id}.")
        if address := _address_in(subnet, targets.runner.addresses):
            effects.refusals.append(
                f"This machine's address {address} is in the range of {subnet.id}, so the cut may reach this run. "
                "Run the drill from another network, or take the subnet out of power.cut_subnets."
            )


def _address_in(subnet: SubnetToCut, addresses: list[str]) -> str | None:
    return next((one for one in addresses if subnet.cidr and ip_address(one) in ip_network(subnet.cidr)), None)


def _fail_over_databases(effects: Effects, zone: Zone, targets: PowerTargets) -> None:
    if elsewhere := [one.name for one in targets.databases if zone.name not in one.zones]:
        effects.notes.append(f"RDS cluster {listing(elsewhere)} has no writer in {zone.name}, so it is left alone.")
    there = [one for one in targets.databases if zone.name in one.zones]
    effects.refusals += [
        f"RDS cluster {one.name} has no reader to fail over to. Add one, or take it out of power.rds_clusters."
        for one in there
        if not one.can_fail_over
    ]
    if arns := {one.name: one.arn for one in there}:
        effects.add(power.FAIL_OVER_DATABASES, "Fail over RDS cluster {}", arns, minutes=1)
        effects.approved_as.append(f"fail over RDS cluster {_every(arns)}")
        effects.notes.append(f"WARNING: nothing moves the writer of RDS cluster {_every(arns)} back afterwards.")


def _interrupt_caches(effects: Effects, zone: Zone, snapshot: Snapshot, targets: PowerTargets, minutes: int) -> None:
    for cache in sorted(targets.caches, key=lambda one: one.name):
        name = f"ElastiCache group {cache.name}"
        if zone.name not in cache.zones:
            effects.notes.append(f"{name} has no node in {zone.name}, so it is left alone.")
            continue
        if not cache.can_fail_over:
            fix = "Turn Multi-AZ on, or take the group out of power.cache_groups."
            effects.refusals.append(f"FIS interrupts only groups with Multi-AZ, which {name} lacks. {fix}")
        # AWS documents this action only with a target that selects by tag.
        if cache.tags.get(power.CACHE_TAG) != cache.name:
            flags = ["--resource-name", cache.arn, "--tags", f"Key={power.CACHE_TAG},Value={cache.name}"]
            command = ["aws", "elasticache", "add-tags-to-resource", "--region", snapshot.cluster.region, *flags]
            effects.refusals.append(f"FIS finds {name} by a tag that it lacks. Run `{shlex.join(command)}`.")
        selection = {
            "resourceTags": {power.CACHE_TAG: cache.name},
            "parameters": {"availabilityZoneIdentifier": zone.name},
        }
        effects.actions.append(Action(power.INTERRUPT_CACHE, f"Interrupt the power of {name}", minutes, selection))
        effects.approved_as.append(f"interrupt the nodes of {name}")
        effects.notes.append(f"WARNING: if a primary of {name} is in the zone, nothing moves it back afterwards.")
