"""A role's needs as an IAM policy and as Kubernetes RBAC."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from shiftbook.changes.records import LABELS, NAMESPACE
from shiftbook.errors import BadInput
from shiftbook.model.aws import ALL, EventRoute
from shiftbook.model.needs import Iam, Rbac, Scope
from shiftbook.plans.roles import Role, needs_of
from shiftbook.settings import Settings

Json = dict[str, Any]

_RBAC = "rbac.authorization.k8s.io"


def iam_policy(roles: list[Role], settings: Settings, partition: str) -> Json:
    actions: dict[Scope, set[str]] = defaultdict(set)
    for need in (need for role in roles for need in needs_of(role, settings) if isinstance(need, Iam)):
        actions[need.on] |= {f"{need.service}:{action}" for action in need.actions.split()}
    if "iam:PutRolePolicy" in actions["karpenter role"] and not settings.karpenter.role_arn:
        why = "so that only that role can be edited"
        raise BadInput(f"With karpenter.add_permission, set karpenter.role_arn too, {why}.")
    return _policy(actions, _targets(settings, partition))


def fis_policies(settings: Settings, partition: str) -> tuple[Json, Json]:
    """For the role that an FIS experiment runs as: what it may do, and who may assume it."""
    targets = _targets(settings.model_copy(update={"load_balancers": [], "auto_scaling_groups": []}), partition)
    shifting = ("GetManagedResource", "StartZonalShift", "UpdateZonalShift", "CancelZonalShift")
    actions: dict[Scope, set[str]] = {
        "*": {"arc-zonal-shift:ListManagedResources", "autoscaling:DescribeTags", "tag:GetResources"},
        "shiftable": {f"arc-zonal-shift:{action}" for action in shifting},
    }
    trust = {
        "Effect": "Allow",
        "Principal": {"Service": "fis.amazonaws.com"},
        "Action": "sts:AssumeRole",
        "Condition": {"ArnLike": {"aws:SourceArn": targets["experiments"]["Resource"][-1]}},
    }
    return _policy(actions, targets), {"Version": "2012-10-17", "Statement": [trust]}


def _policy(actions: dict[Scope, set[str]], targets: dict[Scope, Json]) -> Json:
    statements = [
        {"Sid": "Anywhere" if scope == "*" else scope.title().replace(" ", ""), "Effect": "Allow"}
        | {"Action": sorted(actions[scope]), **target}
        for scope, target in targets.items()
        if scope in actions
    ]
    return {"Version": "2012-10-17", "Statement": statements}


def _targets(settings: Settings, partition: str) -> dict[Scope, Json]:
    name, stored = settings.cluster, (settings.cluster_arn or "").split(":")
    region, account = settings.region or "*", settings.account or (settings.role_arn or "::::*").split(":")[4]
    if len(stored) == 6:
        _, partition, _, region, account, _ = stored

    def arn(service: str, resource: str) -> str:
        return f"arn:{partition}:{service}:{'' if service == 'iam' else region}:{account}:{resource}"

    def on(*resources: str, **conditions: Json) -> Json:
        return {"Resource": list(resources)} | ({"Condition": conditions} if conditions else {})

    def service_role(service: str) -> Json:
        return on(arn("iam", f"role/aws-service-role/{service}/*"), StringEquals={"iam:AWSServiceName": service})

    route = EventRoute(arn("eks", f"cluster/{name}"))
    records = (settings.records or "").removeprefix("s3://").strip("/")

    def named(wanted: list[str], service: str, pattern: str) -> list[str]:
        return [one if one.startswith("arn:") else arn(service, pattern.format(one)) for one in wanted]

    def in_arc(*resources: str) -> Json:
        return on("*", StringLike={"arc-zonal-shift:ResourceIdentifier": [route.cluster, *resources]})

    balancers = partial(named, service="elasticloadbalancing", pattern="loadbalancer/*/{}/*")
    groups = partial(named, service="autoscaling", pattern="autoScalingGroup:*:autoScalingGroupName/{}")
    tagged = {f"aws:ResourceTag/kubernetes.io/cluster/{name}": "*"}
    return {
        "*": on("*"),
        "cluster": on(route.cluster),
        "node groups": on(arn("eks", f"nodegroup/{name}/*")),
        "associations": on(arn("eks", f"podidentityassociation/{name}/*")),
        "audited": in_arc(*balancers([ALL]), *groups([ALL])),
        "shiftable": in_arc(*balancers(settings.load_balancers), *groups(settings.auto_scaling_groups)),
        "load balancers": on(*balancers(settings.load_balancers)),
        "scaling groups": on(*groups(settings.auto_scaling_groups), StringLike=tagged),
        "alarms": on(*(arn("cloudwatch", f"alarm:{alarm.name}") for alarm in settings.alarms if alarm.metric)),
        "queue": on(route.queue_arn),
        "rule": on(route.rule_arn),
        "karpenter role": on(settings.karpenter.role_arn or arn("iam", "role/*")),
        "own role": on(settings.role_arn) if settings.role_arn else on(arn("iam", "role/*"), arn("iam", "user/*")),
        "experiments": on(
            arn("fis", "action/aws:arc:*"), arn("fis", "experiment-template/*"), arn("fis", "experiment/*")
        ),
        "fis role": on(settings.drill.fis_role_arn or "", StringEquals={"iam:PassedToService": "fis.amazonaws.com"}),
        "arc service role": service_role("practice-run.arc-zonal-shift.amazonaws.com"),
        "fis service role": service_role("fis.amazonaws.com"),
        "bucket": on(f"arn:{partition}:s3:::{records.partition('/')[0]}"),
        "records": on(f"arn:{partition}:s3:::{records}/{settings.name}/*"),
    }


def rbac(roles: list[Role], settings: Settings) -> list[Json]:
    """Each role is bound to a group of its name, which an EKS access entry gives to an IAM role."""
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": LABELS}}
    return [namespace, *(found for role in roles for found in _bound(role, settings))]


def _bound(role: Role, settings: Settings) -> Iterator[Json]:
    name, needs = f"shiftbook-{role}", [need for need in needs_of(role, settings) if isinstance(need, Rbac)]
    for kind, scope in (("ClusterRole", {}), ("Role", {"namespace": NAMESPACE})):
        head = {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": {"name": name, **scope}}
        yield head | {"rules": _rules([need for need in needs if need.in_our_namespace == bool(scope)])}
        yield head | {
            "kind": f"{kind}Binding",
            "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": name},
            "subjects": [{"apiGroup": _RBAC, "kind": "Group", "name": name}],
        }


def _rules(needs: list[Rbac]) -> list[Json]:
    verbs: dict[tuple[str, str], set[str]] = defaultdict(set)
    for need in needs:
        for resource in need.resources.split():
            verbs[need.group, resource].update(need.verbs.split())
    alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for (group, resource), allowed in sorted(verbs.items()):
        alike[group, *sorted(allowed)].append(resource)
    return [
        {"apiGroups": [group], "resources": resources, "verbs": allowed}
        for (group, *allowed), resources in alike.items()
    ]
