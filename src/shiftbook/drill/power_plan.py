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
    MOST_STOP_ALARMS,
    price_note,
    template_of,
)
from shiftbook.model.aws import Zone
from shiftbook.model.conditions import AlarmState, Conditions
from shiftbook.model.power import power_tags
from shiftbook.model.power_targets import PowerTargets, Runner
from shiftbook.model.snapshot import Snapshot
from shiftbook.runtime.plan import Step
from shiftbook.settings import Settings
from shiftbook.suggested_command import suggest
from shiftbook.text import listing, plural

AUTO_MODE = "EKS Auto Mode does not let anyone stop its instances. Use `--depth evacuate` instead."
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
        description=f"shiftbook drill {run}: interrupt the power of {cluster.name} in {zone.name}",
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
    return [alarm.name for alarm in _chosen(conditions.alarms, settings)]


def _chosen(alarms: list[AlarmState], settings: Settings) -> list[AlarmState]:
    named = settings.power.stop_alarms
    return [alarm for alarm in alarms if alarm.role == "outcome" and (alarm.name in named or not named)]


def settings_forbid(settings: Settings) -> Iterator[str]:
    if not settings.power.allow:
        yield "This cluster's settings do not allow a power interruption. To allow one, set power.allow = true."
    if not settings.drill.fis_role_arn:
        yield f"FIS needs a role to run as. Create one from `{suggest('permissions fis')}`, and set drill.fis_role_arn."


def alarms_forbid(alarms: list[AlarmState], settings: Settings) -> Iterator[str]:
    chosen = _chosen(alarms, settings)
    if unknown := [name for name in settings.power.stop_alarms if name not in {alarm.name for alarm in chosen}]:
        yield (
            f"power.stop_alarms names {listing(unknown)}, but only an outcome alarm can stop the interruption. "
            "Correct the name, or add the alarm to [[alarms]]."
        )
    elif not chosen:
        yield (
            "A power interruption needs a stop alarm, which FIS watches even if this run dies. "
            f"Add an outcome alarm to [[alarms]], and run `{suggest('onboard')}`."
        )
    if len(chosen) > MOST_STOP_ALARMS:
        yield (
            f"FIS takes at most {MOST_STOP_ALARMS} stop alarms, and the cluster has {len(chosen)} outcome alarms. "
            "Choose among them in power.stop_alarms."
        )
    for alarm in chosen:
        if alarm.state == "MISSING":
            yield f"The stop alarm {alarm.name} does not exist. Create it, or run `{suggest('onboard')}`."
        elif alarm.state != "OK":
            yield f"The stop alarm {alarm.name} is in {alarm.state}. Wait until the alarm is OK, or choose another."


def lever_forbids(status: str, reason: str) -> Iterator[str]:
    if status not in ("", "disengaged"):  # a lever that was not read is refused with the other unread parts
        why = f' ("{reason}")' if reason else ""
        yield (
            f"FIS's safety lever is {status}{why}, which stops every experiment in this account and Region. "
            "Ask the person who engaged the lever to disengage it."
        )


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
