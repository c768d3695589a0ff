"""The FIS actions that the sandbox has, and the rules that FIS's guide and quotas set for a template."""

import re
from collections.abc import Collection, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from shiftbook.sandbox.aws.protocol import AwsError, Json

STOP = "aws:ec2:stop-instances"
API_CAPACITY = "aws:ec2:api-insufficient-instance-capacity-error"
GROUP_CAPACITY = "aws:ec2:asg-insufficient-instance-capacity-error"
SHIFT = "aws:arc:start-zonal-autoshift"
ZONE, ZONES = "availabilityZoneIdentifier", "availabilityZoneIdentifiers"
WRITER_ZONES, RESTART = "writerAvailabilityZoneIdentifiers", "startInstancesAfterDuration"
INSTANCE, ROLE, GROUP, SUBNET = "aws:ec2:instance", "aws:iam:role", "aws:ec2:autoscaling-group", "aws:ec2:subnet"
DATABASE, CACHE = "aws:rds:cluster", "aws:elasticache:replicationgroup"
SHIFTABLE = "aws:arc:zonal-shift-managed-resource"


class Action(NamedTuple):
    key: str  # under which it names its target
    resource_type: str
    permission: str  # the one that the experiment's role needs on each resource
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()


ACTIONS = {
    STOP: Action("Instances", INSTANCE, "ec2:StopInstances", (), (RESTART, "completeIfInstancesTerminated")),
    API_CAPACITY: Action("Roles", ROLE, "ec2:InjectApiError", ("duration", ZONES, "percentage")),
    GROUP_CAPACITY: Action("AutoScalingGroups", GROUP, "ec2:InjectApiError", ("duration", ZONES), ("percentage",)),
    "aws:network:disrupt-connectivity": Action(
        "Subnets", SUBNET, "ec2:ReplaceNetworkAclAssociation", ("duration", "scope"), ("prefixListIdentifier",)
    ),
    "aws:rds:failover-db-cluster": Action("Clusters", DATABASE, "rds:FailoverDBCluster"),
    "aws:elasticache:replicationgroup-interrupt-az-power": Action(
        "ReplicationGroups", CACHE, "elasticache:InterruptClusterAzPower", ("duration",)
    ),
    SHIFT: Action(
        "ManagedResources",
        SHIFTABLE,
        "arc-zonal-shift:StartZonalShift",
        ("duration", ZONE),
        ("managedResourceTypes", "zonalAutoshiftStatus"),
    ),
    "aws:fis:wait": Action("", "", "", ("duration",)),
}
_ARNS = {
    INSTANCE: r"ec2:[\w-]+:\d{12}:instance/i-\w+",
    ROLE: r"iam::\d{12}:role/.+",
    GROUP: r"autoscaling:[\w-]+:\d{12}:autoScalingGroup:[^:]+:autoScalingGroupName/.+",
    SUBNET: r"ec2:[\w-]+:\d{12}:subnet/subnet-\w+",
    DATABASE: r"rds:[\w-]+:\d{12}:cluster:.+",
    SHIFTABLE: r"(eks|elasticloadbalancing|autoscaling):.+",
}
_VALUES = {
    "completeIfInstancesTerminated": "true|false",
    "percentage": r"[1-9]\d?|100",
    "scope": "all|availability-zone|dynamodb|prefix-list|s3|s3express|vpc",
}
_TARGET_PARAMETERS = {DATABASE: {WRITER_ZONES}, CACHE: {ZONE}}
_MOST_ACTIONS, _MOST_AT_ONCE, _MOST_STOP_CONDITIONS = 20, 10, 5  # quotas that AWS does not raise
_SHORTEST, _LONGEST = 60, 12 * 3600


def check_template(template: Json, zones: Collection[str]) -> None:
    """Refuses what botocore's model lets through, and FIS does not. `zones` has both names and ids."""
    actions = template["actions"].values()
    for what, count, most in (
        ("actions per experiment template", len(actions), _MOST_ACTIONS),
        ("parallel actions per experiment", sum(not action.get("startAfter") for action in actions), _MOST_AT_ONCE),
        ("stop conditions per experiment template", len(template["stopConditions"]), _MOST_STOP_CONDITIONS),
    ):
        if count > most:
            raise AwsError(402, "ServiceQuotaExceededException", f"The quota of {most} {what} is exceeded.")
    if problem := next(_problems(template, zones), None):
        raise AwsError(400, "ValidationException", problem)


def seconds_in(duration: str) -> int:
    """Reads an ISO 8601 duration. Returns 0 for any other text."""
    parts = re.fullmatch(r"PT(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)S)?", duration)
    return sum(int(part) * unit for part, unit in zip(parts.groups("0"), (3600, 60, 1), strict=True)) if parts else 0


def _problems(template: Json, zones: Collection[str]) -> Iterator[str]:
    actions, targets = template["actions"], template.get("targets", {})
    if not _is_arn(template["roleArn"], _ARNS[ROLE]):
        yield "roleArn is not the ARN of an IAM role."
    if not actions or not template["stopConditions"]:
        yield "A template needs at least one action and one stop condition."
    for stop in template["stopConditions"]:
        is_alarm = stop["source"] == "aws:cloudwatch:alarm" and _is_arn(stop.get("value", ""), "cloudwatch:.+:alarm:.+")
        if not is_alarm and template["stopConditions"] != [{"source": "none"}]:
            yield "The stop conditions must be the ARNs of CloudWatch alarms, or the source none alone."
    for name, target in targets.items():
        yield from (f"Target {name} {problem}." for problem in _of_target(target, zones))
    for name, action in actions.items():
        yield from (f"Action {name} {problem}." for problem in _of_action(action, template, zones))
    try:
        TopologicalSorter({name: action.get("startAfter", []) for name, action in actions.items()}).prepare()
    except CycleError:
        yield "The actions wait for each other in a cycle."


def _of_target(target: Json, zones: Collection[str]) -> Iterator[str]:
    kind, arns, parameters = target["resourceType"], target.get("resourceArns"), target.get("parameters", {})
    if kind not in (*_ARNS, CACHE):
        yield f"has the resource type {kind}, which the sandbox does not have"
    elif arns and kind == CACHE:
        yield f"has the resource type {kind}, which does not support resourceArns"
    elif arns and (target.get("resourceTags") or target.get("filters")):
        yield "cannot have resourceTags or filters together with resourceArns"
    elif not arns and (kind == ROLE or not target.get("resourceTags")):
        yield "needs resourceArns" if kind == ROLE else "needs resourceArns or resourceTags"
    else:
        yield from (f"has {arn}, which is no {kind}" for arn in arns or () if not _is_arn(arn, _ARNS[kind]))
    if not re.fullmatch(r"ALL|COUNT\([1-9]\d*\)|PERCENT\(([1-9]\d?|100)\)", target["selectionMode"]):
        yield "has an invalid selectionMode"
    required = {ZONE} if kind == CACHE else set()
    yield from _of_parameters(parameters, required, _TARGET_PARAMETERS.get(kind, ()), zones)


def _of_action(action: Json, template: Json, zones: Collection[str]) -> Iterator[str]:
    if not (rules := ACTIONS.get(action["actionId"])):
        yield f"has the id {action['actionId']}, which the sandbox does not have"
        return
    given, parameters = action.get("targets", {}), action.get("parameters", {})
    if list(given) != ([rules.key] if rules.key else []):
        yield f"needs exactly one target, with the key {rules.key}" if rules.key else "takes no target"
    for name in given.values():
        if template.get("targets", {}).get(name, {}).get("resourceType") != rules.resource_type:
            yield f"needs the template to have a target {name} of the type {rules.resource_type}"
    yield from _of_parameters(parameters, rules.required, rules.optional, zones)
    for name, value, needed in (
        ("completeIfInstancesTerminated", "true", RESTART),
        ("scope", "prefix-list", "prefixListIdentifier"),
    ):
        if parameters.get(name) == value and needed not in parameters:
            yield f"needs the parameter {needed} when {name} is {value}"
    for name in set(action.get("startAfter", [])) - template["actions"].keys():
        yield f"starts after {name}, which is no action of the template"


def _of_parameters(
    given: dict[str, str], required: Collection[str], optional: Collection[str], zones: Collection[str]
) -> Iterator[str]:
    yield from (f"lacks the parameter {name}" for name in required if name not in given)
    for name, value in given.items():
        if name not in (*required, *optional):
            yield f"has the unexpected parameter {name}"
        elif name in ("duration", RESTART) and not _SHORTEST <= seconds_in(value) <= _LONGEST:
            yield f"needs {name} to be an ISO 8601 duration from one minute to 12 hours"
        elif name in (ZONE, ZONES, WRITER_ZONES) and (name, value) != (WRITER_ZONES, "all"):
            named = [value] if name == ZONE else value.split(",")
            yield from (f"names {zone}, which is no zone of the Region" for zone in named if zone not in zones)
        elif not re.fullmatch(_VALUES.get(name, ".+"), value):
            yield f"has an invalid value for {name}"


def _is_arn(text: str, rest: str) -> bool:
    return bool(re.fullmatch(rf"arn:aws[\w-]*:{rest}", text))
