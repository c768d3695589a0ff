"""Asks Kubernetes and IAM whether these credentials may do all that `permissions` prints."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from shiftbook.changes.records import NAMESPACE
from shiftbook.clients.shiftables import chosen_among
from shiftbook.doctor.check import CheckedMachine, DoctorCheck, verdict
from shiftbook.doctor.report import Line
from shiftbook.errors import ApiError, Denied, Unchecked
from shiftbook.model.needs import SCP_ADVICE, Rbac
from shiftbook.model.pod_metrics import METRICS_GROUP
from shiftbook.permissions.policies import iam_policy
from shiftbook.permissions.roles import needs_of
from shiftbook.text import listing, plural
from shiftbook.waiting import read_side_by_side

_ASKERS, _PATIENCE = 6, 15
# For the statements that name resources of several types. From AWS's Service Authorization Reference.
_RESOURCE_TYPES = {
    "fis:CreateExperimentTemplate": ["action", "experiment-template"],
    "fis:DeleteExperimentTemplate": ["experiment-template"],
    "fis:GetExperiment": ["experiment"],
    "fis:StartExperiment": ["experiment", "experiment-template"],
    "fis:StopExperiment": ["experiment"],
}

Right = tuple[str, str, str, str]  # verb, group, resource, namespace


def _rbac(machine: CheckedMachine) -> Iterator[Line]:
    kube, needs = machine.clients.kube, (need for role in machine.roles for need in needs_of(role, machine.settings))
    rights = {
        (verb, need.group, resource, NAMESPACE if need.in_our_namespace else "")
        for need in needs
        if isinstance(need, Rbac) and need.group != METRICS_GROUP  # every command works without the load
        for resource in need.resources.split()
        for verb in need.verbs.split()
    }
    may_read = machine.roles != ["audit"] and kube.allows("get", "", "namespaces")
    if may_read and kube.find(f"/api/v1/namespaces/{NAMESPACE}") is None:
        rights.add(("create", "", "namespaces", ""))  # for the journal

    def refused_among(share: list[Right]) -> list[Right]:
        return [right for right in share if not kube.allows(*right)]

    refused: dict[str, list[str]] = defaultdict(list)
    shares = [partial(refused_among, sorted(rights)[start::_ASKERS]) for start in range(_ASKERS)]
    for answer in read_side_by_side(_PATIENCE, "Kubernetes", shares):
        if isinstance(answer, BaseException):
            raise answer
        for verb, _, resource, _ in answer:
            refused[verb].append(resource)
    problems = (f"It may not {verb} {listing(sorted(set(kinds)))}." for verb, kinds in sorted(refused.items()))
    fix = f"Apply `{machine.permissions} --only rbac`, and put its group in the access entry."
    fine = f"The API server allows all {len(rights)} rights."
    if not kube.allows("list", METRICS_GROUP, "pods"):
        fine += f" It may not list pods in {METRICS_GROUP}, so no load is read from the metrics API."
    yield verdict("RBAC", problems, fix, fine)


def _iam(machine: CheckedMachine) -> Iterator[Line]:
    clients, caller = machine.clients, machine.clients.aws.caller()
    statements = _policy_with_real_arns(machine, caller.split(":")[1])["Statement"]
    fix = f"Grant what `{machine.permissions} --only iam` prints."
    try:
        principal = clients.iam.principal_of(caller)
        denied = {
            denial
            for statement in statements
            if statement["Sid"] != "OwnRole"  # the simulation itself needs this statement
            for resource, context in _cases(statement)
            for denial in clients.iam.denied(principal, _actions_on(resource, statement), resource, context)
        }
    except ApiError as error:
        if not isinstance(error, Denied | Unchecked) and error.status not in (400, 404):
            raise
        yield Line("IAM", "unknown", str(error), fix if isinstance(error, Denied) else "Only a drill can show it.")
        return
    count = len({action for statement in statements for action in statement["Action"]})
    fine = f"IAM's simulator allows all {plural(count, 'action')}. It sees no session, resource or VPC endpoint policy."
    by_scp, not_granted = ({denial.action for denial in denied if denial.by_scp is scp} for scp in (True, False))
    problems, fixes = [], []
    if not_granted:
        problems.append(f"The role may not call {listing(sorted(not_granted), most=12)}.")
        fixes.append(fix)
    if by_scp:
        problems.append(f"A service control policy (SCP) denies {listing(sorted(by_scp), most=12)}.")
        fixes.append(SCP_ADVICE)
    yield verdict("IAM", problems, " ".join(fixes), fine)


def _policy_with_real_arns(machine: CheckedMachine, partition: str) -> dict[str, Any]:
    """Returns the policy to simulate, with real ARNs.

    A role whose policy names each resource is good enough, but would be denied a pattern.
    """
    clients, settings = machine.clients, machine.settings
    known = list(clients.arc.resources()) if settings.shifted_kinds else []
    arns = [arn for kind in settings.shifted_kinds for arn in chosen_among(clients, kind, known)]
    any_role = f"arn:{partition}:iam::{clients.arn.split(':')[4]}:role/*"
    karpenter = settings.karpenter.model_copy(update={"role_arn": settings.karpenter.role_arn or any_role})
    settings = settings.model_copy(update={"cluster_arn": clients.arn, "karpenter": karpenter})
    return iam_policy(machine.roles, settings, partition, arns)


def _cases(statement: dict[str, Any]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yields each resource, with each value of the statement's one condition.

    The cluster stands for all that is audited.
    """
    conditions = [(key, values) for tests in statement.get("Condition", {}).values() for key, values in tests.items()]
    contexts = [{key: one} for key, values in conditions for one in (values if isinstance(values, list) else [values])]
    for pattern in statement["Resource"]:
        resource = re.sub(r"(:nodegroup/[^/]+)/\*$", r"\1/name/id", pattern)  # the simulator may want all three parts
        for context in (contexts[:1] if statement["Sid"] == "Audited" else contexts) or [{}]:
            yield resource, context


def _actions_on(resource: str, statement: dict[str, Any]) -> list[str]:
    """Returns the statement's actions that apply to this type of resource.

    The simulator denies an action on a type of resource that the action does not take, whatever the policy says.
    """
    kind = resource.split(":", 5)[-1].partition("/")[0]
    return [action for action in statement["Action"] if kind in _RESOURCE_TYPES.get(action, [kind])]


RBAC = DoctorCheck("RBAC", _rbac)
IAM = DoctorCheck("IAM", _iam)
