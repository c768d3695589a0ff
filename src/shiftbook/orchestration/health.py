"""`doctor`'s check of Prefect: whether it answers, and whether anything would run its schedules."""

import socket
from collections.abc import Iterator

from prefect import get_client
from prefect.client.schemas.filters import DeploymentFilter

from shiftbook.doctor.check import CheckedMachine, DoctorCheck, NotSetUp, verdict
from shiftbook.doctor.report import Line
from shiftbook.errors import Refused
from shiftbook.orchestration.server import configured_api, using
from shiftbook.settings.schema import SCHEDULED
from shiftbook.text import listing

_SERVER = "Start it, or correct PREFECT_API_URL. An incident does not need it."
_SERVE = "Start `shiftbook serve` or the work pool's worker, and turn the schedule on. Or set it to off in [schedules]."


def on_this_machine(deployment: str) -> str:
    """Returns the name under which `serve` schedules `doctor`, which is different on each machine."""
    return f"{deployment}@{socket.gethostname()}"


def prefect_check(local_api: str | None = None) -> DoctorCheck:
    """Checks the Prefect server. If none is configured or running, each command starts its own."""

    def examine(machine: CheckedMachine) -> Iterator[Line]:
        if not (api := configured_api() or local_api):
            raise NotSetUp
        settings = machine.settings
        names = {settings.deployment(flow): flow for flow in SCHEDULED if getattr(settings.schedules, flow) != "off"}
        if "doctor" in names.values():
            names[on_this_machine(settings.deployment("doctor"))] = "doctor"
        try:
            with using(api, api == local_api, settings.timing.request_timeout), get_client(sync_client=True) as client:
                wanted = DeploymentFilter.model_validate({"name": {"any_": list(names)}})
                stored = {one.name: one for one in client.read_deployments(deployment_filter=wanted)}
        except Refused as error:
            yield Line("Prefect", "fail", str(error), _SERVER)
            return
        found = {flow: stored[name] for name, flow in names.items() if name in stored}  # this machine's doctor wins
        yield Line("Prefect", "pass", f"It answers at {api}." + ("" if found else " It has none of the schedules."))
        problems = [f"The {flow} flow is not deployed." for flow in dict.fromkeys(names.values()) if flow not in found]
        for flow, deployment in found.items():
            if deployment.paused or not any(schedule.active for schedule in deployment.schedules):
                problems.append(f"The {flow}'s schedule is off.")
            elif deployment.status and deployment.status.value != "READY":
                problems.append(f"Nothing is there to run the {flow}.")
        if found:
            yield verdict("Schedules", problems, _SERVE, f"On, with something to run them: {listing(sorted(found))}.")

    return DoctorCheck("Prefect", examine, _SERVER)
