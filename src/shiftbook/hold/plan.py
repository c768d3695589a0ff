"""The plan of a hold: the changes that keep a cluster serving while one zone is shifted away."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from shiftbook.changes.descheduler import PauseDescheduler
from shiftbook.changes.hold import MoveToReservedPool, PoolChoice, RaiseKedaMinimum, pool_choice, toleration_for
from shiftbook.changes.journal import AnyChange
from shiftbook.changes.workloads import RaiseHpaMinimum, Scale
from shiftbook.forecast.rollouts import stuck_rollouts
from shiftbook.hold.extra_pods import Candidate, candidates, unmatched
from shiftbook.hold.gitops import plan_gitops, target_of
from shiftbook.model.conditions import Descheduler, HoldTargets
from shiftbook.model.kube import HorizontalPodAutoscaler, Ref, ScaledObject, Workload
from shiftbook.model.objects import Objects
from shiftbook.runtime.plan import Step, step_of
from shiftbook.settings import Settings
from shiftbook.settings.schema import HoldSettings
from shiftbook.text import listing, plural

ReplicaIncrease = Scale | RaiseHpaMinimum | RaiseKedaMinimum
_NEEDED = ("Node", "Pod", "Deployment", "StatefulSet", "HorizontalPodAutoscaler")
_NEEDED_TO_CHOOSE = ("Service", "Rollout", "PersistentVolumeClaim")
_ONLY_THE_DESCHEDULER = "For a rehearsal, the hold only pauses the descheduler."


class HoldSteps(Struct):
    """The steps of a hold, in the order in which they are applied."""

    gitops: Step
    descheduler: Step
    add_pods: Step
    reserved: Step
    paused: list[str] = []  # the Argo CD and Flux objects, by name
    replicas_now: dict[Ref, int] = {}  # of each workload that is to get more pods, whether or not it can
    replicas_after: dict[Ref, int] = {}

    @property
    def steps(self) -> list[Step]:
        return [self.gitops, self.descheduler, self.add_pods, self.reserved]

    @property
    def effects(self) -> list[str]:
        """Returns what the hold does, in words for an approval's question."""
        effects = {
            f"add pods to {plural(len(self.add_pods.changes), 'workload')}": self.add_pods.changes,
            f"move {plural(len(self.reserved.changes), 'workload')} to the reserved pool": self.reserved.changes,
            "pause the descheduler": self.descheduler.changes,
            f"pause {listing(self.paused, most=4)}": self.gitops.changes,
        }
        return [words for words, changes in effects.items() if changes]


class Earlier(Struct):
    """Changes that are in force already, oldest first."""

    for_this_zone: Sequence[AnyChange] = ()
    others: Sequence[AnyChange] = ()


def plan_hold(
    objects: Objects,
    hold_targets: HoldTargets,
    settings: Settings,
    zone: str,
    run: str,
    earlier: Earlier,
    excused: list[str],
    includes_workloads: bool = True,
) -> HoldSteps:
    """Returns the hold's steps. `excused` are the zone's nodes that the descheduler will not wait for."""
    hold, paused = settings.hold, {c.target for c in earlier.for_this_zone if isinstance(c, PauseDescheduler)}
    wanted = hold.pause_descheduler
    descheduler = pause_descheduler(hold_targets.deschedulers, "hold", wanted, zone, run, excused, paused)
    add_pods = Step(name="Raise the floors", skipped=_ONLY_THE_DESCHEDULER)
    reserved = Step(name="Move to the reserved pool", skipped=_ONLY_THE_DESCHEDULER)
    needed = (*_NEEDED, *_NEEDED_TO_CHOOSE) if hold.raise_floors is None else _NEEDED
    unread = next((objects.unread[kind] for kind in needed if kind in objects.unread), "")
    replicas_now, scale = {}, {}
    if includes_workloads and (hold.adds_pods or hold.move_to_reserved) and unread:
        add_pods, reserved = (Step(name=step.name, left_to_you=unread) for step in (add_pods, reserved))
    elif includes_workloads:
        found = list(candidates(objects, settings, zone))
        raises = list(_replica_increases(objects, found, hold_targets, hold, zone, earlier))
        add_pods = step_of(add_pods.name, raises, "No pods will be added: no workload that serves traffic needs any.")
        chosen = (one.workload for one in found if one.in_zone and not one.why_not and hold.adds_pods)
        replicas_now = {workload.ref: workload.spec.replicas for workload in chosen}
        scale = replicas_after(objects, [*earlier.others, *earlier.for_this_zone, *add_pods.changes])
        moves = list(_moves(objects, hold, zone, scale, earlier))
        reserved = step_of(reserved.name, moves, "No workload will be moved: hold.move_to_reserved is empty.")
    changes = [*earlier.others, *earlier.for_this_zone, *descheduler.changes, *add_pods.changes, *reserved.changes]
    gitops, names = plan_gitops(changes, hold_targets.managers, hold.pause_gitops)
    return HoldSteps(gitops, descheduler, add_pods, reserved, names, replicas_now, scale)


def pause_descheduler(
    found: list[Descheduler], section: str, wanted: bool, zone: str, run: str, excused: list[str], paused: set[Ref]
) -> Step:
    name = "Pause the descheduler"
    if not found or not wanted:
        return Step(name=name, skipped=f"{section}.pause_descheduler is false." if found else "There is none.")
    changes = [PauseDescheduler(d.ref, d.replicas, run, zone, excused) for d in found if d.ref not in paused]
    return step_of(name, changes, "The descheduler is paused already.")


def replicas_after(objects: Objects, changes: Sequence[AnyChange]) -> dict[Ref, int]:
    """Returns the replicas that each workload will want once its minimum is raised."""
    scales = {owner_of_minimum(hpa): hpa.target for hpa in objects.all(HorizontalPodAutoscaler)}
    today = {workload.ref: workload.spec.replicas for workload in objects.pod_makers}
    minimums = {
        scales.get(ref, ref): c.after for c in changes if isinstance(c, ReplicaIncrease) and (ref := target_of(c))
    }
    return {ref: max(minimum, today[ref]) for ref, minimum in minimums.items() if ref in today}


def _replica_increases(
    objects: Objects,
    found: list[Candidate],
    hold_targets: HoldTargets,
    settings: HoldSettings,
    zone: str,
    earlier: Earlier,
) -> Iterator[AnyChange | str]:
    if not settings.adds_pods:
        yield _no_pods_added([one for one in found if one.in_zone])
        return
    yield from unmatched(objects, "raise_floors", settings.raise_floors or [])
    autoscalers = {hpa.target: hpa for hpa in objects.all(HorizontalPodAutoscaler)}
    scaled = {one.target: one for one in hold_targets.scaled_objects}
    raised = {target_of(change) for change in earlier.for_this_zone if isinstance(change, ReplicaIncrease)}
    original = {c.workload: c.before for c in reversed(earlier.others) if isinstance(c, Scale)}
    for one in found:
        workload, ref = one.workload, one.workload.ref
        autoscaler, keda = autoscalers.get(ref), scaled.get(ref)
        lost = min(one.in_zone, workload.spec.replicas)  # a rollout can have more pods than replicas
        if (owner_of_minimum(autoscaler) if autoscaler else ref) in raised:  # or each run would add to the last
            yield f"{ref} is raised already."
        elif not lost:
            yield from [f"{ref} has no pod in {zone}."] if settings.lists(ref) else []
        elif one.why_not:
            yield f"{ref} gets no more pods, because {one.why_not}."
        elif keda and keda.is_paused and (autoscaler or keda.paused_at is not None):
            yield f"{ref} is not raised: its ScaledObject {keda.name} is paused, and KEDA would ignore a minimum."
        elif autoscaler:
            yield from _autoscaled(autoscaler, workload.spec.replicas + lost, keda)
        else:
            yield _plain(workload, original.get(ref, workload.spec.replicas) + lost)


def _no_pods_added(losing: list[Candidate]) -> str:
    said = "No pods will be added, because hold.raise_floors is empty."
    if not losing:
        return said
    worst = max(losing, key=lambda one: one.in_zone)
    replicas = worst.workload.spec.replicas
    example = f"{worst.workload.ref} with {max(replicas - worst.in_zone, 0)} of {replicas}"
    return f"{said} {plural(len(losing), 'workload')} will serve with fewer pods, such as {example}."


def owner_of_minimum(autoscaler: HorizontalPodAutoscaler) -> Ref:
    owner = autoscaler.metadata.controller
    return Ref(owner.kind, autoscaler.namespace, owner.name) if owner else autoscaler.ref


def _autoscaled(
    autoscaler: HorizontalPodAutoscaler, needed: int, keda: ScaledObject | None
) -> Iterator[AnyChange | str]:
    ref, owner, most = autoscaler.target, owner_of_minimum(autoscaler), autoscaler.spec.max_replicas
    if owner not in (autoscaler.ref, keda and keda.ref):
        yield f"{ref} is not raised: {owner.kind} {owner.name} would rewrite its HPA."
        return
    if needed > most:
        yield f"{ref} needs {needed} replicas, but its autoscaler's maximum is {most}."
    if (minimum := min(needed, most)) <= autoscaler.spec.min_replicas:
        return
    if not keda or owner == autoscaler.ref:
        yield RaiseHpaMinimum(autoscaler=owner, before=autoscaler.spec.min_replicas, after=minimum)
        return
    yield RaiseKedaMinimum(scaled_object=owner, before=keda.spec.min_replica_count, after=minimum)
    if (idle := keda.spec.idle_replica_count) is not None:
        yield f"While none of its triggers is active, KEDA still scales {ref} to its idleReplicaCount of {idle}."


def _plain(workload: Workload, needed: int) -> AnyChange | str:
    if owner := workload.metadata.controller:
        return f"{workload.ref} is not raised: {owner.kind} {owner.name} would revert it."
    if workload.spec.replicas >= needed:
        return f"{workload.ref} has {workload.spec.replicas} replicas already."
    return Scale(workload=workload.ref, before=workload.spec.replicas, after=needed)


def _moves(
    objects: Objects, settings: HoldSettings, zone: str, scale: dict[Ref, int], earlier: Earlier
) -> Iterator[AnyChange | str]:
    yield from unmatched(objects, "move_to_reserved", settings.move_to_reserved)
    key, _, value = settings.reserved_pool.partition("=")
    moved = {c.workload for c in earlier.for_this_zone if isinstance(c, MoveToReservedPool)}
    before, specs, there = {}, {}, PoolChoice(value, True)
    for workload in (workload for workload in objects.workloads if settings.moves(workload.ref)):
        ref, spec = workload.ref, workload.spec.template.spec
        if (choice := pool_choice(spec, key, value)) == there or ref in moved:
            yield f"{ref} is moved already."
        elif owner := workload.metadata.controller:
            yield f"{ref} is not moved: {owner.kind} {owner.name} would revert it."
        else:
            tolerations = [*spec.tolerations, toleration_for(key, value)]
            before[ref] = choice
            specs[ref] = replace(spec, node_selector=spec.node_selector | {key: value}, tolerations=tolerations)
    stuck = stuck_rollouts(objects, zone, specs, scale)
    for ref, choice in before.items():
        if ref in stuck:
            yield f"{ref} is not moved, since its rollout might not finish. {stuck[ref]}"
        else:
            yield MoveToReservedPool(workload=ref, key=key, value=value, before=choice, after=there)
