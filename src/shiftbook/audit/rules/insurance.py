"""Rules on placeholder pods and capacity reservations that are paid for, but would not help in an outage."""

from collections.abc import Iterator

from shiftbook.audit.rule import FORECAST, RuleFinding, rule
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.forecast.pools import Pool
from shiftbook.forecast.spare import Spare
from shiftbook.model.aws import Reservation
from shiftbook.model.kube import Ref
from shiftbook.model.labels import CAPACITY_TYPE, INSTANCE_TYPE
from shiftbook.model.pools import EC2NodeClass
from shiftbook.model.snapshot import Snapshot
from shiftbook.suggested_command import suggest
from shiftbook.text import listing

POOLS = (*FORECAST, "NodePool", "EC2NodeClass")


@rule("medium", POOLS, "Taint the special pool, and give its workloads both the toleration and the selector.")
def pool_overlap(forecasts: ClusterForecasts) -> Iterator[RuleFinding]:
    """Pods can land in a reserved or buffer pool and in an ordinary one. Weight is only a preference: when a launch
    fails, Karpenter does not reliably try the lighter pool.
    """
    spare = Spare(forecasts)
    for pool in (pool for pool in dict.fromkeys([*spare.reserved, *spare.buffers]) if not spare.is_tainted(pool)):
        others = [other for other in spare.ordinary if not spare.is_tainted(other)]
        if heavier := [str(other.ref) for other in others if other.spec.weight > pool.spec.weight]:
            message = f"It has no taint, and a lower weight than {listing(heavier)}. That does not make it a fallback."
            yield RuleFinding(pool.ref, [], message)
        elif others:
            names = listing(str(other.ref) for other in others)
            yield RuleFinding(pool.ref, [], f"It has no taint, so any pod may use it as well as {names}.")
    insured = [pool for pool in spare.reserved if spare.is_tainted(pool)]
    for ref, cohort in spare.workloads.items() if insured else ():
        homes = spare.pools_for(cohort)
        if (tolerated := [pool.ref for pool in homes if pool in insured]) and set(homes) - set(insured):
            message = f"It tolerates {tolerated[0]} with no selector, so it may burn the reservation, or miss it."
            yield RuleFinding(ref, [], message, fix="Add the pool's selector, or remove the toleration.")


@rule("medium", POOLS, "Allow `reserved` only in a tainted pool of its own, with `on-demand` after it.")
def reserved_burned(forecasts: ClusterForecasts) -> Iterator[RuleFinding]:
    """Karpenter uses a reservation first, so a shared or buffer pool that allows it spends it on an ordinary day."""
    spare = Spare(forecasts)
    for pool in spare.reserved:
        if (found := spare.class_of(pool)) and not found.reservation_terms:
            continue
        lighter = any(other.spec.weight > pool.spec.weight for other in spare.ordinary)
        if pool in spare.buffers:
            yield RuleFinding(pool.ref, [], "Its placeholder pods take the reserved instances.")
        elif pool.lists(CAPACITY_TYPE, "spot") or not (spare.is_tainted(pool) or lighter):
            message = "It mixes reserved capacity with everyday capacity, so the reservation goes first."
            yield RuleFinding(pool.ref, [], message)


@rule(
    "high", POOLS, lambda: f"`{suggest('capacity', '--option', 'launch-insurance')}` prints a set that fits together."
)
def reservation_unusable(forecasts: ClusterForecasts) -> Iterator[RuleFinding]:
    """A reservation would not be used: no node class selects it, no pool allows its type, or no workload can reach the
    pool. Or it would give nothing: it is used up, ends within two weeks, can be interrupted, or is for another
    platform. Medium if it is only `open`, so that any other launch can take it.
    """
    spare = Spare(forecasts)
    for pool in spare.reserved:
        if (found := spare.class_of(pool)) and spare.reservations[found.name] == []:
            message = f"It allows reserved capacity, but EC2NodeClass {found.ref} selects no reservation."
            if any(_has_terms_for(found, reservation) for reservation in _reservations(spare)):
                message = f"Karpenter lists none of the reservations that EC2NodeClass {found.ref} selects as active."
            yield RuleFinding(pool.ref, [], message)
        elif spare.workloads and pool not in spare.buffers and not _is_reached(forecasts, spare, pool):
            fix = "Give a workload its selector and toleration, or name one in hold.move_to_reserved."
            yield RuleFinding(
                pool.ref, [], "No workload can reach this pool, so its reservations stay unused.", fix=fix
            )
    selected = {r.id: found for found in spare.classes.values() for r in spare.reservations[found.name] or ()}
    for reservation in _reservations(spare):
        ref, zones = Ref("CapacityReservation", "", reservation.id), [reservation.zone]
        node_class = selected.get(reservation.id)
        has_terms = any(_has_terms_for(found, reservation) for found in spare.classes.values())
        if (node_class or has_terms) and (why := spare.why_unfit(reservation)):
            yield RuleFinding(ref, zones, f"{why}, so it cannot be counted on.", fix="Replace it with one that can.")
        elif not node_class:
            if _is_tagged_for_cluster(forecasts, reservation):  # Any other may be meant for someone else.
                why = "Karpenter does not list it as active" if has_terms else "no EC2NodeClass selects it"
                yield RuleFinding(ref, zones, f"It is tagged for this cluster, and {why}.")
        elif not _pools_for(spare, reservation):
            what = f"{reservation.instance_type} in {reservation.zone}"
            yield RuleFinding(ref, zones, f"No NodePool of EC2NodeClass {node_class.ref} may launch a reserved {what}.")
        elif reservation.match == "open":
            fix = "Make it targeted, with `aws ec2 modify-capacity-reservation --instance-match-criteria targeted`."
            yield RuleFinding(
                ref, zones, "It is open, so any matching launch in the account can take it.", "medium", fix
            )


@rule("high", POOLS, "Reserve in every zone: a reservation is zonal, and any zone may be the one to fail.")
def reservation_missing_zone(forecasts: ClusterForecasts) -> Iterator[RuleFinding]:
    """A reserved pool has reservations in some zones and not in others."""
    spare = Spare(forecasts)
    for pool in spare.reserved:
        covered = sorted(
            {r.zone for r in _reservations(spare) if pool in _pools_for(spare, r) and not spare.why_unfit(r)}
        )
        if covered and (missing := [zone for zone in forecasts.zones or pool.zones if zone not in covered]):
            message = f"It has reservations in {listing(covered)}, and none in {listing(missing)}."
            yield RuleFinding(pool.ref, missing, message)


@rule("medium", POOLS, lambda: f"`{suggest('capacity')}` prints warm seats that work.")
def buffer_unusable(forecasts: ClusterForecasts) -> Iterator[RuleFinding]:
    """Placeholder pods keep no useful room: they are on Spot, their priority is too high to be preempted, no workload
    tolerates their pool, or consolidation may take their nodes.
    """
    spare = Spare(forecasts)
    for ref, cohort in spare.placeholders.items():
        own = next((pool for pool, refs in spare.buffers.items() if ref in refs), None)
        users = [user for user in spare.workloads.values() if not own or spare.takes(own, user)]
        labels = [forecasts.cluster.nodes.labels[member.node] for member in cohort.members if member.zone]
        spot = [pool for pool in spare.pools_for(cohort) if pool.allows(CAPACITY_TYPE, "spot")]
        insists = cohort.spec.node_selector.get(CAPACITY_TYPE, "spot") != "spot"
        outranked = listing((str(user.owner) for user in users if 0 <= user.priority <= cohort.priority), most=3)
        group = forecasts.cluster.groups[ref]
        pods = [pod for pod in forecasts.objects.pods if pod.workload == ref] if own else []
        on_spot = any(node.get(CAPACITY_TYPE) == "spot" for node in labels) or (spot and not insists)
        protected = pods and all(pod.should_stay for pod in pods)
        consolidates = own and own.spec.disruption.takes_busy_nodes
        problems = {
            "They may be on Spot, which goes first in a scramble.": on_spot,
            f"Their priority is {cohort.priority}, so {outranked} cannot preempt them.": outranked,
            f"No workload tolerates the taint of {own and own.ref}.": own and spare.workloads and not users,
            f"Consolidation may take the nodes of {own and own.ref}.": consolidates and not protected,
        }
        if group.desired and (found := [text for text, applies in problems.items() if applies]):
            yield RuleFinding(ref, [], " ".join(found))


def _reservations(spare: Spare) -> list[Reservation]:
    listed = (r for of_a_class in spare.reservations.values() for r in of_a_class or ())
    return list({reservation.id: reservation for reservation in (*listed, *(spare.in_aws or ()))}.values())


def _is_tagged_for_cluster(forecasts: ClusterForecasts, reservation: Reservation) -> bool:
    return isinstance(forecasts.objects, Snapshot) and forecasts.objects.cluster.name in reservation.tags.values()


def _has_terms_for(node_class: EC2NodeClass, reservation: Reservation) -> bool:
    return any(term.selects(reservation) for term in node_class.reservation_terms)


def _pools_for(spare: Spare, reservation: Reservation) -> list[Pool]:
    selecting = (pool for pool in spare.reserved if reservation.id in {r.id for r in pool.reservations})
    return [
        pool
        for pool in selecting
        if reservation.zone in pool.zones and pool.allows(INSTANCE_TYPE, reservation.instance_type)
    ]


def _is_reached(forecasts: ClusterForecasts, spare: Spare, pool: Pool) -> bool:
    hold = forecasts.settings.hold
    key, _, value = hold.reserved_pool.partition("=")
    gated = pool.spec.template.metadata.labels.get(key) == value and any(map(hold.moves, spare.workloads))
    return gated or any(spare.takes(pool, cohort) for cohort in spare.workloads.values())


RULES = [pool_overlap, reserved_burned, reservation_unusable, reservation_missing_zone, buffer_unusable]
