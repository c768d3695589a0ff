"""The hold: what keeps a cluster standing while it is a zone short."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from msgspec import Struct
from msgspec.structs import replace

from shiftbook.changes.descheduler import PauseDescheduler
from shiftbook.changes.hold import MoveToReservedPool, PoolChoice, RaiseKedaFloor, pool_choice, toleration_for
from shiftbook.changes.journal import AnyChange
from shiftbook.changes.workloads import RaiseAutoscalerFloor, Scale
from shiftbook.forecast.rollouts import stuck_rollouts
from shiftbook.model.conditions import Descheduler, HoldTargets
from shiftbook.model.kube import HorizontalPodAutoscaler, Ref, ScaledObject, Workload
from shiftbook.model.objects import Objects
from shiftbook.model.snapshot import pods_by_workload
from shiftbook.plans.gitops import plan_gitops, target_of
from shiftbook.plans.plan import Step, step_of
from shiftbook.settings.schema import HoldSettings

Floor = Scale | RaiseAutoscalerFloor | RaiseKedaFloor
_NEEDED = ("Node", "Pod", "Deployment", "StatefulSet", "HorizontalPodAutoscaler")
_ONLY_THE_DESCHEDULER = "For a rehearsal, only the descheduler is held."


class HoldSteps(Struct):
    """In the order in which they are made."""

    gitops: Step
    descheduler: Step
    floors: Step
    reserved: Step

    @property
    def steps(self) -> list[Step]:
        return [self.gitops, self.descheduler, self.floors, self.reserved]


class Earlier(Struct):
    """Changes that are in force already, oldest first."""

    for_this_zone: Sequence[AnyChange] = ()
    others: Sequence[AnyChange] = ()


def plan_hold(
    objects: Objects,
    hold_targets: HoldTargets,
    settings: HoldSettings,
    zone: str,
    run: str,
    earlier: Earlier,
    excused: list[str],
    whole: bool = True,
) -> HoldSteps:
    """`excused` are the zone's nodes that the descheduler will not wait for."""
    paused = {c.target for c in earlier.for_this_zone if isinstance(c, PauseDescheduler)}
    wanted = settings.pause_descheduler
    descheduler = pause_descheduler(hold_targets.deschedulers, "hold", wanted, zone, run, excused, paused)
    floors = Step(name="Raise the floors", skipped=_ONLY_THE_DESCHEDULER)
    reserved = Step(name="Move to the reserved pool", skipped=_ONLY_THE_DESCHEDULER)
    unread = next((objects.unread[kind] for kind in _NEEDED if kind in objects.unread), "")
    if whole and (settings.raise_floors or settings.move_to_reserved) and unread:
        floors, reserved = (Step(name=step.name, left_to_you=unread) for step in (floors, reserved))
    elif whole:
        raises = list(_floors(objects, hold_targets, settings, zone, earlier))
        floors = step_of(floors.name, raises, "hold.raise_floors is empty.")
        scale = replicas_after(objects, [*earlier.others, *earlier.for_this_zone, *floors.changes])
        moves = list(_moves(objects, settings, zone, scale, earlier))
        reserved = step_of(reserved.name, moves, "hold.move_to_reserved is empty.")
    changes = [*earlier.others, *earlier.for_this_zone, *descheduler.changes, *floors.changes, *reserved.changes]
    return HoldSteps(plan_gitops(changes, hold_targets.managers, settings.pause_gitops), descheduler, floors, reserved)


def pause_descheduler(
    found: list[Descheduler], section: str, wanted: bool, zone: str, run: str, excused: list[str], paused: set[Ref]
) -> Step:
    name = "Pause the descheduler"
    if not found or not wanted:
        return Step(name=name, skipped=f"{section}.pause_descheduler is false." if found else "There is none.")
    changes = [PauseDescheduler(d.ref, d.replicas, run, zone, excused) for d in found if d.ref not in paused]
    return step_of(name, changes, "It is held already.")


def replicas_after(objects: Objects, changes: Sequence[AnyChange]) -> dict[Ref, int]:
    """For each workload whose floor is raised, the replicas that it will want."""
    scales = {floor_owner(hpa): hpa.target for hpa in objects.all(HorizontalPodAutoscaler)}
    today = {workload.ref: workload.spec.replicas for workload in objects.workloads}
    floors = {scales.get(ref, ref): c.after for c in changes if isinstance(c, Floor) and (ref := target_of(c))}
    return {ref: max(floor, today[ref]) for ref, floor in floors.items() if ref in today}


def _unmatched(objects: Objects, key: str, patterns: list[str]) -> Iterator[str]:
    for pattern in patterns:
        if not any(fnmatchcase(str(workload.ref), pattern) for workload in objects.workloads):
            yield f"hold.{key} names {pattern}, and the cluster has no such Deployment or StatefulSet."


def _floors(
    objects: Objects, hold_targets: HoldTargets, settings: HoldSettings, zone: str, earlier: Earlier
) -> Iterator[AnyChange | str]:
    yield from _unmatched(objects, "raise_floors", settings.raise_floors)
    owned, zone_of = pods_by_workload(objects.pods), objects.zone_of_node
    autoscalers = {hpa.target: hpa for hpa in objects.all(HorizontalPodAutoscaler)}
    scaled = {found.target: found for found in hold_targets.scaled_objects}
    raised = {target_of(change) for change in earlier.for_this_zone if isinstance(change, Floor)}
    original = {c.workload: c.before for c in reversed(earlier.others) if isinstance(c, Scale)}
    for workload in (workload for workload in objects.workloads if settings.raises(workload.ref)):
        ref, autoscaler, keda = workload.ref, autoscalers.get(workload.ref), scaled.get(workload.ref)
        lost = sum(zone_of.get(pod.spec.node_name) == zone for pod in owned[ref])
        if (floor_owner(autoscaler) if autoscaler else ref) in raised:  # or each run would add to the last
            yield f"{ref} is raised already."
        elif not lost:
            yield f"{ref} has no pod in {zone}."
        elif keda and keda.is_paused and (autoscaler or keda.paused_at is not None):
            yield f"{ref} is not raised: its ScaledObject {keda.name} is paused, and KEDA would not act on a floor."
        elif autoscaler:
            yield from _autoscaled(autoscaler, workload.spec.replicas + lost, keda)
        else:
            yield _plain(workload, original.get(ref, workload.spec.replicas) + lost)


def floor_owner(autoscaler: HorizontalPodAutoscaler) -> Ref:
    owner = autoscaler.metadata.controller
    return Ref(owner.kind, autoscaler.namespace, owner.name) if owner else autoscaler.ref


def _autoscaled(
    autoscaler: HorizontalPodAutoscaler, needed: int, keda: ScaledObject | None
) -> Iterator[AnyChange | str]:
    ref, holder, most = autoscaler.target, floor_owner(autoscaler), autoscaler.spec.max_replicas
    if holder not in (autoscaler.ref, keda and keda.ref):
        yield f"{ref} is not raised: {holder.kind} {holder.name} would rewrite its HPA."
        return
    if needed > most:
        yield f"{ref} needs {needed} replicas, but its autoscaler's maximum is {most}."
    if (floor := min(needed, most)) <= autoscaler.spec.min_replicas:
        return
    if not keda or holder == autoscaler.ref:
        yield RaiseAutoscalerFloor(autoscaler=holder, before=autoscaler.spec.min_replicas, after=floor)
        return
    yield RaiseKedaFloor(scaled_object=holder, before=keda.spec.min_replica_count, after=floor)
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
    yield from _unmatched(objects, "move_to_reserved", settings.move_to_reserved)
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
