"""Plans a power interruption: its changes, and every reason why it must not start. Pure."""

import json
import math
from collections.abc import Iterator

from shiftbook.changes.journal import AnyChange
from shiftbook.changes.power import CreatePowerTemplate, InterruptPower
from shiftbook.drill.power_effects import Effects, effects_in
from shiftbook.drill.power_template import (
    ARNS_PER_TARGET,
    MOST_MINUTES,
    MOST_PARALLEL_ACTIONS,
    price_note,
    template_of,
)
from shiftbook.model.aws import Zone
from shiftbook.model.conditions import Conditions
from shiftbook.model.power import power_tags
from shiftbook.model.power_targets import PowerTargets, Runner
from shiftbook.model.snapshot import Snapshot
from shiftbook.runtime.plan import Step
from shiftbook.runtime.power_refusals import (
    AUTO_MODE,
    alarms_forbid,
    chosen_stop_alarms,
    lever_forbids,
    settings_forbid,
)
from shiftbook.settings import Settings
from shiftbook.suggested_command import suggest
from shiftbook.text import listing, plural

_PARTS = {
    "instances": "the cluster's instances",
    "groups": "the Auto Scaling groups",
    "subnets": "the subnets in power.cut_subnets",
    "databases": "the clusters in power.rds_clusters",
    "caches": "the groups in power.cache_groups",
    "lever": "FIS's safety lever",
    "interruptions": "FIS's experiments",
    "runner": "the zone of this machine",
}
_OUR_SERVICES = {  # by the label app.kubernetes.io/name
    "prefect-server": "the Prefect server",
    "prefect-worker": "the Prefect worker",
    "shiftbook-worker": "the Prefect worker",
    "shiftbook-watch": "Shiftbook's watcher",
}


def plan_power(
    snapshot: Snapshot, conditions: Conditions, settings: Settings, zone: Zone, run: str, seconds: float
) -> Step:
    """Returns the step that keeps the power off for at most `seconds`. The step is blocked if it must not start."""
    targets, cluster = conditions.power_targets, snapshot.cluster
    assert targets, "read_power_targets comes first"
    minutes = max(math.ceil(seconds / 60), 1)
    effects = effects_in(zone, snapshot, targets, settings.power, minutes)
    refusals = [
        *settings_forbid(settings),
        *([AUTO_MODE] if cluster.auto_mode else []),
        *alarms_forbid(conditions.alarms, settings),
        *lever_forbids(*targets.lever),
        *_runner_forbids(targets.runner, zone),
        *effects.refusals,
        *_fis_forbids(effects, targets, minutes, cluster.region),
        *_unread(targets, settings),
    ]
    name, blocked = "Interrupt the power", " ".join(refusals)
    notes = effects.notes + [f"WARNING: {why}" for why in effects.not_tested]
    if not effects.nodes:
        return Step(name=name, blocked=blocked, notes=notes)
    attempt, names = f"{run}-{conditions.now:%Y%m%dT%H%M%S%f}", stop_alarms(conditions, settings)
    template = template_of(
        effects.actions,
        zone,
        role=settings.drill.fis_role_arn or "the role in drill.fis_role_arn",
        alarms=[alarm.arn for alarm in conditions.alarms if alarm.name in names and alarm.arn],
        description=f"Interrupt the power of {cluster.name} in {zone.name}, for the Shiftbook drill {run}",
        tags=power_tags(cluster.name, attempt),
    )
    nodes = [node.name for node in effects.nodes]
    changes: list[AnyChange] = [
        CreatePowerTemplate(attempt, template),
        InterruptPower(zone, attempt, minutes, effects.approved_as, nodes, effects.not_tested),
    ]
    notes += [
        *_services_that_stop(snapshot, nodes),
        *_unknown_runner(targets, zone),
        price_note(effects.actions),
        f"If this run dies, FIS restores the power within {plural(minutes, 'minute')} of the start.",
    ]
    return Step(name=name, changes=changes, blocked=blocked, notes=notes, snippet=json.dumps(template, indent=2))


def stop_alarms(conditions: Conditions, settings: Settings) -> list[str]:
    """Returns the names of the alarms that end the interruption."""
    return [alarm.name for alarm in chosen_stop_alarms(conditions.alarms, settings)]


def _runner_forbids(runner: Runner, zone: Zone) -> Iterator[str]:
    if evidence := runner.zones.get(zone.name):
        yield (
            f"This run seems to be in {zone.name}, on {evidence}, so it could stop itself. "
            "Run the drill from another zone, or choose another with --zone."
        )
    elif runner.may_be_in_cluster:
        yield (
            "This run is in a pod that may be in this cluster, and its zone cannot be told, so it could stop itself. "
            "Run the drill from a machine outside Kubernetes."
        )


def _unknown_runner(targets: PowerTargets, zone: Zone) -> Iterator[str]:
    if not targets.runner.zones and not targets.runner.may_be_in_cluster and "runner" not in targets.unread:
        yield (
            "This machine is not one of the cluster's pods or nodes, and EC2 does not show its zone. "
            f"Make sure that its route to AWS, such as a VPN or a proxy, does not depend on {zone.name}."
        )


def _fis_forbids(effects: Effects, targets: PowerTargets, minutes: int, region: str) -> Iterator[str]:
    if len(effects.actions) > MOST_PARALLEL_ACTIONS:
        yield (
            f"The interruption needs {len(effects.actions)} actions for {plural(len(effects.nodes), 'instance')} and "
            f"its other targets. FIS runs at most {MOST_PARALLEL_ACTIONS} at once, with {ARNS_PER_TARGET} resources "
            "each. Name fewer resources in [power], drill when the zone has fewer nodes, or use `--depth evacuate`."
        )
    if minutes > MOST_MINUTES:
        yield f"An FIS experiment lasts at most {MOST_MINUTES // 60} hours. Shorten --duration or power.shift_after."
    for experiment in targets.interruptions:
        yield (
            f"FIS experiment {experiment} is still interrupting this cluster's power. Run `{suggest('recover')}`, "
            f"or `aws fis stop-experiment --region {region} --id {experiment}`."
        )


def _unread(targets: PowerTargets, settings: Settings) -> Iterator[str]:
    if not targets.unread:
        return
    grant = f"grant what `{suggest('permissions drill')}` prints"
    if settings.power.allow:
        yield from (f"Could not read {_PARTS[part]}. {why}" for part, why in targets.unread.items())
        yield f"If AWS denied a call, {grant}."
    else:  # the role is not meant to have these rights yet
        yield f"Could not read {listing(_PARTS[part] for part in targets.unread)}. With power.allow set, {grant}."


def _services_that_stop(snapshot: Snapshot, nodes: list[str]) -> Iterator[str]:
    """Yields a warning for each of Prefect's and Shiftbook's own services that has pods only on those nodes."""
    places: dict[str, set[str]] = {}
    for pod in snapshot.pods:
        if pod.ready and (service := _OUR_SERVICES.get(pod.labels.get("app.kubernetes.io/name", ""))):
            places.setdefault(f"{service} in namespace {pod.namespace}", set()).add(pod.spec.node_name)
    for service in sorted(service for service, on in places.items() if on <= set(nodes)):
        yield (
            f"WARNING: every pod of {service} is on a node that is stopped. "
            "Prefect's Cancel may not work meanwhile. To end the interruption, use `aws fis stop-experiment`."
        )
