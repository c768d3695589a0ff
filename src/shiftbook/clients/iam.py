"""What a role may do, and the one inline policy that Shiftbook adds to Karpenter's."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from shiftbook.clients.aws import Aws
from shiftbook.errors import ApiError, NotFound, TimedOut, Transient, Unchecked
from shiftbook.model.karpenter import NEEDED_ACTIONS
from shiftbook.waiting import read_with_timeout

T = TypeVar("T")

_PATIENCE = 5  # seconds


class Iam:
    def __init__(self, aws: Aws, timeout: float) -> None:
        self._aws, self._patience = aws, min(timeout, _PATIENCE)
        self._unreachable: Unchecked | None = None

    def missing_actions(self, role_arn: str, cluster_arn: str) -> list[str]:
        context = {"arc-zonal-shift:ResourceIdentifier": cluster_arn}
        on = {action: cluster_arn if action.startswith("eks:") else "*" for action in NEEDED_ACTIONS}
        return [action for action, resource in on.items() if self.denied(role_arn, [action], resource, context)]

    def denied(self, principal: str, actions: list[str], resource: str, context: Mapping[str, str]) -> list[str]:
        def simulate() -> list[Any]:
            pages = self._aws.iam.get_paginator("simulate_principal_policy").paginate(
                PolicySourceArn=principal,
                ActionNames=actions,
                ResourceArns=[resource],
                ContextEntries=[
                    {"ContextKeyName": key, "ContextKeyValues": [value], "ContextKeyType": "string"}
                    for key, value in {**context, "aws:RequestedRegion": self._aws.region}.items()
                ],
            )
            return [result for page in pages for result in page["EvaluationResults"]]

        try:
            refused = [result for result in self._if_in_reach(simulate) if result["EvalDecision"] != "allowed"]
        except ApiError as error:
            if error.reason != "InvalidInput" or len(actions) == 1:  # it takes only some actions together
                raise
            halves = actions[: len(actions) // 2], actions[len(actions) // 2 :]
            return [action for half in halves for action in self.denied(principal, half, resource, context)]
        if any(r.get("OrganizationsDecisionDetail", {}).get("AllowedByOrganizations") is False for r in refused):
            why = "IAM's simulator says that an SCP denies it, which it also says wrongly of any SCP with a condition."
            raise Unchecked(why, reason=Unchecked.IN_DOUBT)
        return [result["EvalActionName"] for result in refused]

    def principal_of(self, caller: str) -> str:
        """A session's ARN leaves out the path of its role."""
        if ":assumed-role/" not in caller:
            return caller
        return self._if_in_reach(lambda: self._aws.iam.get_role(RoleName=caller.split("/")[1])["Role"]["Arn"])

    def _if_in_reach(self, read: Callable[[], T]) -> T:
        """Only us-east-1 has a VPC endpoint for IAM. So it gets little time, and only once."""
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


def _name(role_arn: str) -> str:
    return role_arn.rsplit("/", 1)[-1]
