"""The FIS template of a power interruption: its actions, FIS's limits on them, and their price. Pure."""

from typing import Any

from msgspec import Struct

from shiftbook.changes.experiments import stop_conditions
from shiftbook.model import power
from shiftbook.model.aws import Zone

# Quotas that AWS does not raise.
ARNS_PER_TARGET = 5
MOST_PARALLEL_ACTIONS = 10
MOST_MINUTES = 12 * 60

DOLLARS_PER_ACTION_MINUTE = 0.10

# For each action: its name in a template, the key of its target, and the target's type.
_KINDS = {
    power.STOP_INSTANCES: ("stop-instances", "Instances", "aws:ec2:instance"),
    power.REFUSE_ROLE_LAUNCHES: ("refuse-karpenter-launches", "Roles", "aws:iam:role"),
    power.REFUSE_GROUP_LAUNCHES: ("refuse-group-launches", "AutoScalingGroups", "aws:ec2:autoscaling-group"),
    power.CUT_SUBNETS: ("cut-subnets", "Subnets", "aws:ec2:subnet"),
    power.FAIL_OVER_DATABASES: ("fail-over-databases", "Clusters", "aws:rds:cluster"),
    power.INTERRUPT_CACHE: ("interrupt-cache", "ReplicationGroups", "aws:elasticache:replicationgroup"),
}
_LONGEST_DESCRIPTION = 512


class Action(Struct):
    id: str
    what: str
    minutes: int
    selection: dict[str, Any]  # how its target finds the resources


def template_of(
    actions: list[Action], zone: Zone, role: str, alarms: list[str], description: str, tags: dict[str, str]
) -> dict[str, Any]:
    """Returns what CreateExperimentTemplate takes. Each action has one target, of its own name, and starts at once."""
    targets, named = {}, {}
    for index, action in enumerate(actions):
        kind, key, resource_type = _KINDS[action.id]
        name = f"{kind}-{sum(one.id == action.id for one in actions[: index + 1])}"
        targets[name] = {"resourceType": resource_type, **action.selection, "selectionMode": "ALL"}
        named[name] = {
            "actionId": action.id,
            "description": action.what[:_LONGEST_DESCRIPTION],
            "parameters": _parameters(action, zone),
            "targets": {key: name},
        }
    return {
        "description": description,
        "roleArn": role,
        "stopConditions": stop_conditions(alarms),
        "targets": targets,
        "actions": named,
        # With "skip", a wrong target would give a green run that did nothing.
        "experimentOptions": {"accountTargeting": "single-account", "emptyTargetResolutionMode": "fail"},
        "tags": tags,
    }


def _parameters(action: Action, zone: Zone) -> dict[str, str]:
    duration = f"PT{action.minutes}M"
    match action.id:
        case power.STOP_INSTANCES:
            return {"startInstancesAfterDuration": duration, "completeIfInstancesTerminated": "true"}
        case power.REFUSE_ROLE_LAUNCHES | power.REFUSE_GROUP_LAUNCHES:
            return {"availabilityZoneIdentifiers": zone.id, "duration": duration, "percentage": "100"}
        case power.CUT_SUBNETS:
            return {"duration": duration, "scope": "all"}
        case power.INTERRUPT_CACHE:
            return {"duration": duration}
    return {}


def price_note(actions: list[Action]) -> str:
    minutes = sum(action.minutes for action in actions)
    return (
        f"FIS charges about ${minutes * DOLLARS_PER_ACTION_MINUTE:.2f} if the power stays off for the whole time: "
        f"{minutes} action-minutes at the list price of ${DOLLARS_PER_ACTION_MINUTE:.2f}."
    )
