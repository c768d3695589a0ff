"""Checks of what a role may do, and the one inline policy that Shiftbook adds to Karpenter's role."""

import json
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeVar, cast

from shiftbook.clients.aws import Aws
from shiftbook.errors import ApiError, NotFound, TimedOut, Transient, Unchecked
from shiftbook.model.karpenter import NEEDED_ACTIONS
from shiftbook.waiting import read_with_timeout

T = TypeVar("T")

_PATIENCE = 5  # seconds
_KNOWN_TO_WORK = "ec2:DescribeSubnets"  # neither Karpenter nor Shiftbook could run without it


class Denial(NamedTuple):
    action: str
    by_scp: bool  # so no grant to the role would help


class IamClient:
    def __init__(self, aws: Aws, timeout: float) -> None:
        self._aws, self._patience = aws, min(timeout, _PATIENCE)
        self._unreachable: Unchecked | None = None

    def denied_to_karpenter(self, role_arn: str, cluster_arn: str) -> list[Denial]:
        context = {"arc-zonal-shift:ResourceIdentifier": cluster_arn}
        on = {action: cluster_arn if action.startswith("eks:") else "*" for action in NEEDED_ACTIONS}
        return [one for action, resource in on.items() for one in self.denied(role_arn, [action], resource, context)]

    def denied(self, principal: str, actions: list[str], resource: str, context: Mapping[str, str]) -> list[Denial]:
        """Returns the denied actions.

        Raises Unchecked if the simulator is wrong about service control policies (SCPs).
        """
        denials = self._simulate(principal, actions, resource, context)
        if any(denial.by_scp for denial in denials) and any(
            control.by_scp for control in self._simulate(principal, [_KNOWN_TO_WORK], "*", {})
        ):
            why = (
                f"IAM's simulator says that a service control policy (SCP) denies even {_KNOWN_TO_WORK}, which the "
                "role uses. The SCP probably has a condition that the simulator cannot test, such as a source address."
            )
            raise Unchecked(why, reason=Unchecked.IN_DOUBT)
        return denials

    def _simulate(self, principal: str, actions: list[str], resource: str, context: Mapping[str, str]) -> list[Denial]:
        known = {**context, "aws:RequestedRegion": self._aws.region, "aws:PrincipalArn": principal}

        def simulate() -> list[Any]:
            pages = self._aws.iam.get_paginator("simulate_principal_policy").paginate(
                PolicySourceArn=principal,
                ActionNames=actions,
                ResourceArns=[resource],
                ContextEntries=[
                    {"ContextKeyName": key, "ContextKeyValues": [value], "ContextKeyType": "string"}
                    for key, value in known.items()
                ],
            )
            return [result for page in pages for result in page["EvaluationResults"]]

        try:
            refused = [result for result in self._if_in_reach(simulate) if result["EvalDecision"] != "allowed"]
        except ApiError as error:
            if error.reason != "InvalidInput" or len(actions) == 1:  # it takes only some actions together
                raise
            halves = actions[: len(actions) // 2], actions[len(actions) // 2 :]
            return [denial for half in halves for denial in self._simulate(principal, half, resource, context)]
        return [Denial(result["EvalActionName"], _is_denied_by_scp(result)) for result in refused]

    def principal_of(self, caller: str) -> str:
        """Returns the ARN of the caller's role or user. A session's ARN leaves out the path of its role."""
        if ":assumed-role/" not in caller:
            return caller
        return self._if_in_reach(lambda: self._aws.iam.get_role(RoleName=caller.split("/")[1])["Role"]["Arn"])

    def trusts(self, role_arn: str, service: str) -> bool:
        """Returns whether the role's trust policy names the service. Its conditions are not tested."""
        role = self._if_in_reach(lambda: self._aws.iam.get_role(RoleName=_name(role_arn))["Role"])
        effects = {
            statement["Effect"]
            for statement in _many(cast(dict[str, Any], role["AssumeRolePolicyDocument"])["Statement"])
            if isinstance(who := statement.get("Principal"), dict) and service in _many(who.get("Service", []))
            if any(fnmatchcase("sts:assumerole", action.lower()) for action in _many(statement.get("Action", [])))
        }
        return effects == {"Allow"}

    def _if_in_reach(self, read: Callable[[], T]) -> T:
        """Reads with a time limit, and not again after a timeout. IAM has a VPC endpoint only in us-east-1."""
        if not self._unreachable:
            try:
                return read_with_timeout(self._patience, "IAM", read)
            except (TimedOut, Transient) as error:
                if isinstance(error, Transient) and error.status:
                    raise
                self._unreachable = Unchecked(f"IAM cannot be reached from here. {error}")
        raise self._unreachable

    def policy(self, role_arn: str, name: str) -> dict[str, Any] | None:
        try:
            found = self._aws.iam.get_role_policy(RoleName=_name(role_arn), PolicyName=name)
        except NotFound:
            return None
        return cast(dict[str, Any], found["PolicyDocument"])  # botocore has parsed it

    def set_policy(self, role_arn: str, name: str, document: dict[str, Any] | None) -> None:
        role = _name(role_arn)
        if document is None:
            self._aws.iam.delete_role_policy(RoleName=role, PolicyName=name)
        else:
            self._aws.iam.put_role_policy(RoleName=role, PolicyName=name, PolicyDocument=json.dumps(document))


def _is_denied_by_scp(result: Mapping[str, Any]) -> bool:
    """Returns whether an SCP denies the action.

    For some resources, AWS leaves out the organization's decision. It never lists an SCP's statement as matched.
    """
    if "AllowedByOrganizations" in (detail := result.get("OrganizationsDecisionDetail", {})):
        return not detail["AllowedByOrganizations"]
    within_boundary = result.get("PermissionsBoundaryDecisionDetail", {}).get("AllowedByPermissionsBoundary", True)
    return result["EvalDecision"] == "explicitDeny" and not result.get("MatchedStatements") and within_boundary


def _many(value: Any) -> list[Any]:
    """Returns a policy's element as a list. A policy may leave the brackets off a single item."""
    return value if isinstance(value, list) else [value]


def _name(role_arn: str) -> str:
    return role_arn.rsplit("/", 1)[-1]
