"""Checks what the deeper drills need."""

from collections.abc import Iterator
from typing import Any

from shiftbook.clients.conditions import read_alarms
from shiftbook.doctor.check import CheckedMachine, DoctorCheck, NotSetUp, verdict
from shiftbook.doctor.report import Line
from shiftbook.errors import NotFound, Unchecked
from shiftbook.model.kube import PodDisruptionBudget
from shiftbook.model.needs import SCP_ADVICE
from shiftbook.permissions.home import Home
from shiftbook.permissions.power import FOR_ENCRYPTED_VOLUMES, power_statements
from shiftbook.runtime.power_refusals import (
    AUTO_MODE,
    alarms_forbid,
    chosen_stop_alarms,
    lever_forbids,
    settings_forbid,
)
from shiftbook.suggested_command import suggest
from shiftbook.text import listing

_FIS = "fis.amazonaws.com"


def checks(here: CheckedMachine) -> list[DoctorCheck]:
    if "drill" not in here.roles:
        return []
    found = [DoctorCheck("Evacuation", _evacuation), DoctorCheck("Power", _power)]
    if here.settings.power.allow:
        found.append(DoctorCheck("Safety lever", _lever, "Check that this machine can reach FIS's endpoint."))
        found += [DoctorCheck("FIS role", _fis_role)] if here.settings.drill.fis_role_arn else []
    return found


def _evacuation(machine: CheckedMachine) -> Iterator[Line]:
    drill, kube = machine.settings.drill, machine.clients.kube
    if drill.depth != "evacuate" and not drill.also_evict:
        raise NotSetUp
    if not kube.allows("create", "", "pods/eviction"):
        fix = f"Apply `{machine.permissions} --only rbac`."
        yield Line("Evacuation", "fail", "The API server does not allow these credentials to evict pods.", fix)
        return
    detail = "The API server allows these credentials to evict pods."
    if closed := [str(one.ref) for one in kube.all(PodDisruptionBudget) if not one.status.disruptions_allowed]:
        detail += f" These disruption budgets allow no eviction now, so their pods would stay: {listing(closed)}."
    yield Line("Evacuation", "pass", detail)


def _power(machine: CheckedMachine) -> Iterator[Line]:
    clients, settings = machine.clients, machine.settings
    if not settings.power.allow:
        raise NotSetUp
    alarms = read_alarms(clients, settings, clients.arc.resource(clients.arn))
    problems = [*settings_forbid(settings), *alarms_forbid(alarms, settings)]
    problems += [AUTO_MODE] if clients.cluster.auto_mode else []
    names = listing(alarm.name for alarm in chosen_stop_alarms(alarms, settings))
    fix = f"Then check a zone with `{suggest('drill', '--depth', 'power', '--dry-run')}`."
    yield verdict("Power", problems, fix, f"The cluster is not on Auto Mode, and each stop alarm is OK: {names}.")


def _lever(machine: CheckedMachine) -> Iterator[Line]:
    problems = lever_forbids(*machine.clients.fis.safety_lever())
    fix = "Until then, drill at a lesser depth."
    yield verdict("Safety lever", problems, fix, "FIS's safety lever is disengaged.")


def _fis_role(machine: CheckedMachine) -> Iterator[Line]:
    clients, role, printed = machine.clients, machine.settings.drill.fis_role_arn or "", suggest("permissions fis")
    home = Home.of(machine.settings.model_copy(update={"cluster_arn": clients.arn}), partition="")
    try:
        problems = [] if clients.iam.trusts(role, _FIS) else [f"The trust policy of {role} does not allow {_FIS}."]
        denials = {
            denial
            for statement in power_statements(machine.settings, home)
            for resource, context in _cases(statement)
            for denial in clients.iam.denied(role, statement["Action"], resource, context)
        }
    except NotFound:
        yield Line("FIS role", "fail", f"The role {role} does not exist.", f"Create the role from `{printed}`.")
        return
    except Unchecked as error:
        yield Line("FIS role", "unknown", str(error), "Only a drill can show whether the role is right.")
        return
    # A key's own policy may grant this instead, and the keys that AWS manages need no grant.
    needed = {denial for denial in denials if denial.action != FOR_ENCRYPTED_VOLUMES}
    if needed:
        problems.append(f"The role {role} may not call {listing(sorted({one.action for one in needed}), most=12)}.")
    fix = f"Give the role what `{printed}` prints." + (f" {SCP_ADVICE}" if any(one.by_scp for one in needed) else "")
    fine = f"The role {role} trusts FIS, and IAM's simulator allows what a power interruption needs."
    if denials - needed:
        fine += f" Without {FOR_ENCRYPTED_VOLUMES}, FIS cannot start an instance whose volume has your own KMS key."
    yield verdict("FIS role", problems, fix, fine)


def _cases(statement: dict[str, Any]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yields each resource, with a context that meets all of the statement's conditions at once."""
    tests = {key: value for test in statement.get("Condition", {}).values() for key, value in test.items()}
    if "ec2:FisTargetArns" in tests:  # only a drill knows its targets, and the action is simulated by its id too
        return
    action_ids = [{"ec2:FisActionId": one} for one in tests.pop("ec2:FisActionId", [])]
    context = {key: "owned" if value == "*" else value for key, value in tests.items()}
    for resource in statement["Resource"]:
        yield from ((resource, context | action_id) for action_id in action_ids or [{}])
