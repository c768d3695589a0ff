"""What Karpenter's role may do, and the one inline policy that Shiftbook adds to it."""

import json
from typing import Any, cast

from shiftbook.clients.aws import Aws
from shiftbook.errors import NotFound
from shiftbook.model.karpenter import NEEDED_ACTIONS


class Iam:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws

    def missing_actions(self, role_arn: str, cluster_arn: str) -> list[str]:
        context = {"arc-zonal-shift:ResourceIdentifier": cluster_arn, "aws:RequestedRegion": self._aws.region}

        def allowed(action: str) -> bool:
            results = self._aws.iam.simulate_principal_policy(
                PolicySourceArn=role_arn,
                ActionNames=[action],
                ResourceArns=[cluster_arn if action.startswith("eks:") else "*"],
                ContextEntries=[
                    {"ContextKeyName": key, "ContextKeyValues": [value], "ContextKeyType": "string"}
                    for key, value in context.items()
                ],
            )["EvaluationResults"]
            return results[0]["EvalDecision"] == "allowed"

        return [action for action in NEEDED_ACTIONS if not allowed(action)]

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
