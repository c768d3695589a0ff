"""The load balancers and groups that an incident shifts beside the cluster: finding the rest, and checking them."""

from collections.abc import Callable, Sequence
from functools import partial

from shiftbook.clients.collect import load_balancers
from shiftbook.clients.conditions import proofs_of_shift
from shiftbook.incident.shift import FOR_FINDING, ShiftStarter
from shiftbook.model.aws import ALL, Shiftable, is_balancer
from shiftbook.plans.plan import not_shifted
from shiftbook.report.incident import IncidentReport
from shiftbook.report.result import Outcome
from shiftbook.runtime.run import Run
from shiftbook.settings import Settings
from shiftbook.waiting import read_side_by_side, retrying


def shift_the_rest(run: Run, starter: ShiftStarter, report: IncidentReport, with_kubernetes: bool) -> list[str]:
    """Returns what stood in the way. Under ALL, ARC alone does not know of every one."""
    clients, settings = run.clients, run.settings

    def balancers() -> Sequence[Shiftable]:
        if with_kubernetes:  # some are known only by a Service's host name
            return load_balancers(clients, [ALL])
        return clients.balancers.find([ALL], clients.name, hostnames=set())

    finders: dict[str, Callable[[], Sequence[Shiftable]]] = {
        "load_balancers": balancers,
        "auto_scaling_groups": partial(clients.scaling.find, [ALL]),
    }
    keys = [key for key in finders if ALL in getattr(settings, key)]

    def shift() -> list[str]:
        reads = [partial(retrying, finders[key], settings.timing.retry, retries=2) for key in keys]
        zone, arns, problems = starter.zone.name, [], []
        for key, found in zip(keys, read_side_by_side(FOR_FINDING, "AWS", reads), strict=True):
            if isinstance(found, BaseException) or not zone:
                why = found if isinstance(found, BaseException) else f"The name of {starter.zone} is not known."
                problems.append(f'Of {key} = ["*"], only those that ARC lists were looked for. {why}')
                continue
            arns += [other.arn for other in found if zone in other.zones and not other.why_never]
            warnings = not_shifted(Settings.model_validate({key: [ALL]}), found)
            report.warnings += [warning for warning in warnings if warning not in report.warnings]
        return starter.finish_balancers(arns) + problems

    before = len(starter.events)
    try:
        return run.step("Shift the other load balancers", shift, retry=False)
    finally:
        run.result.steps += [Outcome("Shift", "done", [event.text]) for event in starter.events[before:]]


def check_balancers(run: Run, starter: ShiftStarter, report: IncidentReport) -> None:
    proofs = proofs_of_shift(run.clients, list(filter(is_balancer, starter.shifts)), starter.zone.name)
    unproven = (proof for proof in proofs if proof.result in ("fail", "unknown"))
    report.warnings += [f"{proof.detail} A shift can take a minute or two to show." for proof in unproven]
