"""Onboarding a cluster to ARC zonal shift, and the reverse."""

from shiftbook.changes.events import CreateEventQueue, CreateEventRule
from shiftbook.changes.journal import AnyChange, Journal
from shiftbook.changes.karpenter import EnableKarpenter, GrantKarpenter
from shiftbook.changes.practice import ConfigurePractice, EnableAutoshift, PutAlarm
from shiftbook.changes.registration import RegisterCluster, RegisterLoadBalancer
from shiftbook.model.aws import Alarm, AlarmDefinition, EventRoute, Practice, created_for
from shiftbook.model.snapshot import Snapshot
from shiftbook.plans.applying import pools_in_use
from shiftbook.plans.karpenter import plan_karpenter
from shiftbook.plans.plan import Plan, Step, UndoPlan, active_shifts
from shiftbook.settings import AlarmSettings, Settings
from shiftbook.text import listing

_NO_ALARMS = "The settings have no alarms, and ARC needs an outcome alarm to practise."
_WEEKLY = (
    "This configuration alone makes ARC shift the cluster for 30 minutes every week, "
    "with autoshift on or off. Only deleting it stops that."
)


class Onboarding(Plan, kw_only=True):
    register: Step
    load_balancers: Step
    karpenter: Step
    alarms: Step
    practice: Step
    events: Step


def plan_onboarding(snapshot: Snapshot, settings: Settings, temporary: bool = False) -> Onboarding:
    steps = {
        "register": _register(snapshot),
        "load_balancers": _load_balancers(snapshot, settings),
        "karpenter": plan_karpenter(snapshot, settings, temporary),
        "alarms": _alarms(snapshot, settings),
        "practice": _practice(snapshot, settings),
        "events": _events(snapshot),
    }
    notes = ["Autoshift has an approval of its own."] if plan_autoshift(snapshot, settings).changes else []
    if temporary:
        notes.append("A drill follows, with its own approval. At the end, all of this is undone.")
    title = f"Onboard {snapshot.cluster.name} to ARC zonal shift"
    return Onboarding(key="onboard", title=title, steps=list(steps.values()), notes=notes, **steps)  # type: ignore[arg-type]


def plan_autoshift(snapshot: Snapshot, settings: Settings) -> Plan:
    name, arc = "Enable autoshift", snapshot.arc
    if arc and arc.autoshift:
        step = Step(name=name, skipped="It is already enabled.")
    elif not settings.practice.autoshift:
        step = Step(name=name, skipped="practice.autoshift is false.")
    elif not settings.alarms and not (arc and arc.practice):
        step = Step(name=name, left_to_you=f"Autoshift needs a practice configuration. {_NO_ALARMS}")
    else:
        note = "AWS will move the cluster out of a zone that it finds impaired, at any hour, without asking."
        step = Step(name=name, changes=[EnableAutoshift()], notes=[note])
    return Plan(key="autoshift", title=f"Let AWS shift {snapshot.cluster.name} by itself", steps=[step])


def plan_offboarding(snapshot: Snapshot, journals: list[Journal]) -> UndoPlan:
    changes = [entry.change for journal in journals for entry in journal.to_undo]
    name, title = "Undo the onboarding", f"Offboard {snapshot.cluster.name}"
    if not changes:
        step = Step(name=name, skipped="Shiftbook has no onboarding on record here, and undoes only its own.")
        return UndoPlan(key="offboard", title=title, steps=[step], journals=[])

    no_go = active_shifts(snapshot)
    no_go += [f"AWS has an autoshift away from {zone} in this Region." for zone in snapshot.region_autoshifts]
    no_go += pools_in_use(snapshot, changes)
    karpenter = snapshot.karpenter
    needed = any(isinstance(change, RegisterCluster | GrantKarpenter) for change in changes)
    ours = any(isinstance(change, EnableKarpenter) for change in changes)
    if karpenter and karpenter.setting != "off" and needed and not ours:
        no_go.append(
            f"Karpenter's zonal shift setting is {karpenter.setting}, and Shiftbook did not set it. Turn it off in "
            f"{karpenter.manager or karpenter.deployment} first, or Karpenter would crash at its next start."
        )
    notes = []
    if karpenter and karpenter.manager and ours:
        notes.append(f"If you committed the setting to {karpenter.manager}, remove it there first.")
    step = Step(name=name, changes=changes, notes=notes)
    return UndoPlan(key="offboard", title=title, steps=[step], no_go=no_go, journals=journals)


def _register(snapshot: Snapshot) -> Step:
    name = "Register the cluster"
    if snapshot.cluster.registered and snapshot.arc:
        return Step(name=name, skipped="It is already registered with ARC.")
    if snapshot.cluster.registered:
        return Step(name=name, blocked="EKS has registered it, but ARC does not know it yet. Try again shortly.")
    return Step(name=name, changes=[RegisterCluster(name=snapshot.cluster.name)])


def _load_balancers(snapshot: Snapshot, settings: Settings) -> Step:
    name, balancers = "Register load balancers", snapshot.load_balancers
    if not balancers:
        why = "The cluster has no ALB or NLB." if settings.load_balancers else "The settings opt none in."
        return Step(name=name, skipped=why)
    changes: list[AnyChange] = [RegisterLoadBalancer(name=b.name, arn=b.arn) for b in balancers if not b.registered]
    if not changes:
        return Step(name=name, skipped=f"Already registered: {listing(b.name for b in balancers)}.")
    note = "If a controller manages one, also give it zonal_shift.config.enabled=true in its attributes annotation."
    return Step(name=name, changes=changes, notes=[note])


def _alarms(snapshot: Snapshot, settings: Settings) -> Step:
    name = "Create alarms"
    if not settings.alarms:
        return Step(name=name, skipped="The settings have no alarms.")
    description = created_for(snapshot.cluster.arn)
    changes: list[AnyChange] = []
    problems = []
    for wanted, found in zip(settings.alarms, snapshot.alarms, strict=True):
        definition = _definition(wanted, description)
        if problem := _problem(wanted, found, description):
            problems.append(problem)
        elif definition and definition != found.definition:
            changes.append(PutAlarm(name=found.name, arn=found.arn, before=found.definition, after=definition))
    if problems:
        return Step(name=name, blocked=" ".join(problems))
    if not changes:
        return Step(name=name, skipped=f"Already there: {listing(alarm.name for alarm in settings.alarms)}.")
    return Step(name=name, changes=changes)


def _problem(wanted: AlarmSettings, found: Alarm, our_description: str) -> str | None:
    ours = found.definition is not None and found.definition.description == our_description
    if not wanted.metric and not found.exists:
        return f"Alarm {found.name} does not exist. Give it a metric in the settings to have it created."
    if wanted.metric and found.exists and not ours:
        return f"Alarm {found.name} exists, and is not Shiftbook's to overwrite. To use it, give only its name."
    if wanted.role == "outcome" and not found.has_data:
        return f"Outcome alarm {found.name} has had no data for two weeks, so it could never fail a practice run."
    return None


def _definition(wanted: AlarmSettings, description: str) -> AlarmDefinition | None:
    if wanted.namespace is None or wanted.metric is None or wanted.threshold is None:
        return None
    return AlarmDefinition(
        description=description,
        namespace=wanted.namespace,
        metric=wanted.metric,
        dimensions=wanted.dimensions,
        statistic=wanted.statistic,
        comparison=wanted.comparison,
        threshold=wanted.threshold,
        period=int(wanted.period),
        periods=wanted.periods,
        missing_data=wanted.missing_data,
    )


def _practice(snapshot: Snapshot, settings: Settings) -> Step:
    name = "Configure practice runs"
    if not settings.alarms:
        return Step(name=name, skipped=_NO_ALARMS)
    arns = {alarm.name: alarm.arn for alarm in snapshot.alarms}
    wanted = Practice(
        outcome_alarms=sorted(arns[alarm.name] for alarm in settings.alarms if alarm.role == "outcome"),
        blocking_alarms=sorted(arns[alarm.name] for alarm in settings.alarms if alarm.role == "blocking"),
        allowed_windows=sorted(set(settings.practice.allowed_windows)),
        blocked_windows=sorted(set(settings.practice.blocked_windows)),
        blocked_dates=sorted({day.isoformat() for day in settings.practice.blocked_dates}),
    )
    found = snapshot.arc.practice if snapshot.arc else None
    if found == wanted:
        return Step(name=name, skipped="The configuration already matches the settings.")
    return Step(name=name, changes=[ConfigurePractice(before=found, after=wanted)], notes=[_WEEKLY])


def _events(snapshot: Snapshot) -> Step:
    name, route = "Send ARC's events to a queue", EventRoute(snapshot.cluster.arn)
    if not snapshot.events:
        return Step(name=name, skipped="watch.events is false.")
    if theirs := [part for part, found in snapshot.events.items() if found == "theirs"]:
        return Step(name=name, blocked=f"A {theirs[0]} named {route.name} exists, and is not Shiftbook's to overwrite.")
    both: dict[str, AnyChange] = {"queue": CreateEventQueue(route), "rule": CreateEventRule(route)}
    if changes := [change for part, change in both.items() if snapshot.events[part] == "missing"]:
        return Step(name=name, changes=changes)
    return Step(name=name, skipped=f"The rule and the queue {route.name} are already there.")
