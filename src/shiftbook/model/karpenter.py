"""Karpenter's controller: its version, its zonal shift setting, and who owns its Deployment."""

import re
from typing import Any, Literal

from msgspec import Struct

from shiftbook.model.kube import Ref

SETTING = "ENABLE_ZONAL_SHIFT"
FLAG = "enable-zonal-shift"
NEEDED_ACTIONS = ("arc-zonal-shift:GetManagedResource", "eks:DescribeCluster")

Setting = Literal["on", "off", "unknown"]


class Manager(Struct):
    """The tool that deploys an object. `reverts` if it would undo a live patch, or might."""

    tool: str
    name: str
    reverts: bool

    def __str__(self) -> str:
        return f"{self.tool} {self.name}"


class Karpenter(Struct):
    deployment: Ref
    container: str
    version: str | None
    setting: Setting
    variable: str | None  # the literal value of SETTING in the Deployment
    patchable: bool  # False where a flag or a reference decides the setting
    unsettled: str | None
    manager: Manager | None
    role: str | None
    missing_actions: list[str] | None  # None where the role could not be checked
    role_problem: str = ""

    def older_than(self, *version: int) -> bool:
        return self.version is not None and tuple(map(int, self.version.split("."))) < version


def is_true(value: str) -> bool:
    """As Go's strconv.ParseBool, which Karpenter uses."""
    return value in ("1", "t", "T", "true", "TRUE", "True")


def version_in(*candidates: str) -> str | None:
    found = (re.search(r"(?:^|:)v?(\d+\.\d+\.\d+)[^/]*$", text) for text in candidates)
    return next((match[1] for match in found if match), None)


def flag_in(arguments: list[str]) -> bool | None:
    values = [match[1] for a in arguments if (match := re.fullmatch(rf"--?{FLAG}(?:=(.*))?", a))]
    return (values[-1] is None or is_true(values[-1])) if values else None


def policy_for(actions: list[str], cluster_arn: str) -> dict[str, Any]:
    arc, eks = NEEDED_ACTIONS
    # ARC's actions take no resource ARN; a condition key scopes them.
    condition = {"StringEquals": {"arc-zonal-shift:ResourceIdentifier": cluster_arn}}
    scopes: dict[str, dict[str, Any]] = {arc: {"Resource": "*", "Condition": condition}, eks: {"Resource": cluster_arn}}
    statements = [{"Effect": "Allow", "Action": action, **scopes[action]} for action in actions]
    return {"Version": "2012-10-17", "Statement": statements}
