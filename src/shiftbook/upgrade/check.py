"""`upgrade-check`: the volumes, whether their pods can return once nodes are replaced, and what is at stake."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from shiftbook.errors import BadInput, Exit, Refused
from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.forecast.volumes import named_zones
from shiftbook.model.eksctl import ClusterConfig
from shiftbook.model.kube import Ref
from shiftbook.model.objects import Objects
from shiftbook.model.storage import PersistentVolume, PersistentVolumeClaim, StorageClass
from shiftbook.model.terraform import TerraformPlan
from shiftbook.settings import Settings
from shiftbook.text import listing, plural
from shiftbook.upgrade.node_groups import groups_planned
from shiftbook.upgrade.terraform import groups_after
from shiftbook.upgrade.volume_placement import PlacementChecker, PlacementResult, PlacementVerdict

VERDICTS: tuple[PlacementVerdict, ...] = ("stranded", "at-risk", "unknown", "safe")


class CheckedVolume(Struct):
    name: str
    claim: str
    workload: str
    storage_class: str
    type: str
    age: str
    zones: list[str]  # none if it is regional, or not known
    zonal: bool


class Upgrade(Struct, kw_only=True):
    schema: int = 1
    volumes: list[CheckedVolume]
    pods: list[PlacementResult]
    notes: list[str]

    @property
    def exit_code(self) -> Exit:
        verdicts = {answer.verdict for answer in self.pods}
        if verdicts & {"stranded", "at-risk"}:
            return Exit.FAILED
        return Exit.REFUSED if "unknown" in verdicts else Exit.FINE


def check_upgrade(
    objects: Objects,
    settings: Settings,
    replaced: Sequence[str],
    zones: Sequence[str],
    config: ClusterConfig | None,
    now: datetime,
    plan: TerraformPlan | None = None,
) -> Upgrade:
    for kind in ("Node", "Pod", "PersistentVolume", "PersistentVolumeClaim", "NodePool"):
        if kind in objects.unread:
            raise Refused(f"The check needs every {kind}. {objects.unread[kind]}")
    if objects.made_up_nodes:
        raise Refused("The input has no nodes, so there is no telling what replaces them. Add a snapshot to it.")
    if plan and (replaced or zones or config):
        raise BadInput("--plan says what is replaced, so it takes no --replace, --zones or --config-file.")
    forecasts, notes = ClusterForecasts(Cluster(objects), settings), list[str]()
    if plan:
        groups, retired, notes = groups_after(objects, plan)
    else:
        groups, retired = groups_planned(objects, replaced, zones, config)
    judge = PlacementChecker(objects, list(groups.values()), retired)
    answers = {(pod.cohort.owner, pod.name): judge.answer(pod) for pod in judge.pods_with_volumes()}
    for (ref, _), answer in answers.items():
        if answer.verdict in ("stranded", "at-risk"):
            lost = sum(other.verdict != "safe" for (owner, _), other in answers.items() if owner == ref)
            answer.at_stake = _at_stake(forecasts, ref, lost, forecasts.dependents(ref))
    gaps = [f"Not judged: {one.subject.key}. {one.why}" for one in objects.not_judged]
    pods = sorted(answers.values(), key=lambda answer: (VERDICTS.index(answer.verdict), answer.pod))
    return Upgrade(volumes=_volumes(forecasts, now), pods=pods, notes=objects.notes + notes + gaps)


def _at_stake(forecasts: ClusterForecasts, ref: Ref, lost: int, callers: list[Ref]) -> str:
    desired, quorum = forecasts.cluster.groups[ref].desired, forecasts.quorums.get(ref)
    text = f"At worst, {ref} would have {max(desired - lost, 0)} of {plural(desired, 'pod')}"
    others = sum(forecasts.cluster.groups[voter].desired for voter in quorum.voters - {ref}) if quorum else 0
    text += f", beside {plural(others, 'other voter')}" if others else ""
    text += f", and its quorum needs {quorum.size}." if quorum else "."
    down = desired - lost + others < (quorum.size if quorum else 1)
    return text + (f" That takes {listing(map(str, callers), most=20)} down too." if callers and down else "")


def _volumes(forecasts: ClusterForecasts, now: datetime) -> list[CheckedVolume]:
    objects, known = forecasts.objects, forecasts.cluster.volumes
    claims = {claim.spec.volume_name: claim for claim in objects.all(PersistentVolumeClaim)}
    classes, rows = {found.name: found for found in objects.all(StorageClass)}, []
    for volume in objects.all(PersistentVolume):
        if not (claim := claims.get(volume.name)):
            continue
        users = known.users.get((claim.namespace, claim.name), [])
        pins = [pin for user in users for pin in known.pins(user) if pin.claim == claim.name]
        name = volume.spec.storage_class_name or claim.spec.storage_class_name or ""
        default = "" if not volume.is_ebs else "gp3" if volume.spec.csi else "gp2"
        kind = (classes[name].parameters.type or default) if name in classes else ""
        zones = list(pins[0].zones) if pins else named_zones(volume)
        workloads = listing(sorted({str(user.owner) for user in users}))
        age, zonal = _age(volume, now), bool(zones) or volume.is_ebs
        rows.append(
            CheckedVolume(volume.name, str(claim.ref), workloads, name, kind or volume.driver, age, zones, zonal)
        )
    return sorted(rows, key=lambda row: row.claim)


def _age(volume: PersistentVolume, now: datetime) -> str:
    try:
        years, days = divmod(max((now - datetime.fromisoformat(volume.metadata.creation_timestamp or "")).days, 0), 365)
    except (ValueError, TypeError):
        return ""
    return (f"{years}y" if years else "") + f"{days}d"
