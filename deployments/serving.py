"""`shiftbook serve`: runs the deployments that no work pool and no other `serve` runs."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from prefect import get_client, serve
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import DeploymentApplyError, RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from shiftbook.deployments.specs import chosen_deployments, flow_named
from shiftbook.errors import Refused, Transient
from shiftbook.orchestration.health import on_this_machine
from shiftbook.orchestration.server import ui_address
from shiftbook.text import listing
from shiftbook.waiting import retrying

log = logging.getLogger(__name__)

_POLL_SECONDS = 2
_WATCH_SECONDS = 4 * _POLL_SECONDS  # long enough to see another `serve` poll


def serve_all(**flags: str) -> None:
    wanted = {deployment.full_name: deployment for deployment in _wanted(flags)}
    if taken := _run_elsewhere(wanted):
        log.info("A work pool or another `serve` runs these deployments, so they are left alone: %s.", listing(taken))
    ours = {name: deployment for name, deployment in wanted.items() if name not in taken}
    if not ours:
        raise Refused(
            "There is nothing to serve: a work pool or another `serve` runs every deployment. "
            "To have this machine check itself, set schedules.doctor."
        )

    def register_and_run() -> None:
        try:
            serve(*ours.values(), pause_on_shutdown=False, print_starting_message=False, query_seconds=_POLL_SECONDS)
        except DeploymentApplyError as error:  # a server on SQLite refuses writes while it is busy
            raise Transient(f"Prefect did not take a deployment. {str(error).splitlines()[0]}") from error

    flows = ", ".join(dict.fromkeys(name.partition("/")[0] for name in ours))
    log.info("Serving %s. Start them at %s/deployments. Press Ctrl-C to stop.", flows, ui_address())
    try:
        retrying(register_and_run, first_delay=1)
    finally:
        _pause(ours)


def _wanted(flags: dict[str, str]) -> Iterator[RunnerDeployment]:
    for flow, spec in chosen_deployments(flags):
        if flow == "doctor" and spec["schedules"]:  # it checks the machine that runs it, so no other may take its runs
            yield _deployment(flow, spec | {"name": on_this_machine(spec["name"])})
            yield _deployment(flow, spec | {"schedules": []})
        else:
            yield _deployment(flow, spec)


def _deployment(flow: str, spec: dict[str, Any]) -> RunnerDeployment:
    return flow_named(flow).to_deployment(  # type: ignore[return-value]
        spec["name"],
        parameters=spec.get("parameters", {}),
        tags=spec.get("tags"),
        schedules=[Cron(schedule.pop("cron"), **schedule) for schedule in spec["schedules"]],
        entrypoint_type=EntrypointType.MODULE_PATH,
    )


def _run_elsewhere(names: Iterable[str]) -> list[str]:
    """Returns the deployments that belong to a work pool, or that another `serve` is polling."""
    before = _stored(names)
    pooled = [name for name, found in before.items() if found.work_pool_name]
    active = [name for name, found in before.items() if not (found.work_pool_name or found.paused)]
    if active:  # a `serve` that was killed leaves its deployments active too, but polls no more
        time.sleep(_WATCH_SECONDS)
    return pooled + [name for name, found in _stored(active).items() if found.last_polled != before[name].last_polled]


def _pause(names: Iterable[str]) -> None:
    """Stops runs from piling up. Prefect would also pause a deployment that was moved to a work pool meanwhile."""
    try:
        with get_client(sync_client=True) as client:
            for found in _stored(names).values():
                if not found.work_pool_name:
                    client.pause_deployment(found.id)
    except Exception as error:
        log.warning("Prefect did not pause the served deployments, so their scheduled runs will be late: %r", error)


def _stored(names: Iterable[str]) -> dict[str, DeploymentResponse]:
    found = {}
    with get_client(sync_client=True) as client:
        for name in names:
            with suppress(ObjectNotFound):
                found[name] = client.read_deployment_by_name(name)
    return found
