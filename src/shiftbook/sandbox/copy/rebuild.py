"""Loads a copy while no controller runs, so that they find every pod in place and have nothing to do."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import msgspec

from shiftbook.clients.kube import Json, Kube
from shiftbook.errors import ApiError
from shiftbook.inputs.manifests import without_nulls
from shiftbook.sandbox.copy.original import Original
from shiftbook.sandbox.copy.sanitize import implied_by, is_copied, is_karpenter, karpenter_account, sanitize
from shiftbook.sandbox.loading import Loader, identity, refusal

_HASH, _REVISION = "pod-template-hash", "controller-revision-hash"
_COPIED = "copied"
_NOBODY = "not-copied.invalid/v1"  # the garbage collector leaves a pod alone if it cannot look for its owner
_EARLY = ("CustomResourceDefinition", "Namespace", "PriorityClass", "RuntimeClass", "Node")
_LATE = ("LimitRange", "ResourceQuota")  # they must not amend or refuse the pods that already run
_MOST_TOLD = 5

Key = tuple[str, str, str]


def rebuild(kube: Kube, original: Original) -> list[str]:
    """Loads the copy. Returns a line for each thing that was left out."""
    bodies = [body for body in map(without_nulls, original.objects) if is_copied(body)]
    for body in bodies:
        if body["kind"] in ("Pod", "Deployment", "StatefulSet", "DaemonSet", "PersistentVolumeClaim"):
            body["metadata"].setdefault("namespace", "default")
    pods = [body for body in bodies if body["kind"] == "Pod"]
    others = {identity(found): found for pod in pods for found in implied_by(pod)}
    others |= {identity(body): body for body in bodies if body["kind"] != "Pod"}
    for (kind, namespace, _), body in list(others.items()):
        if kind == "Deployment" and is_karpenter(body):
            others["ServiceAccount", namespace, "karpenter"] = karpenter_account(namespace)

    copy = _Copy(kube, original.follows_shifts)
    claimed = _claimed(others)
    for kind in _EARLY:
        copy.add(body for body in claimed if body["kind"] == kind)
    copy.add(body for body in claimed if body["kind"] not in (*_EARLY, *_LATE))
    copy.add_pods(pods)
    copy.add(body for body in claimed if body["kind"] in _LATE)
    return copy.notes


def _claimed(bodies: dict[Key, Json]) -> list[Json]:
    """Reserves each volume for its claim. A volume with no claim is dropped, or a new claim could take it."""
    claims = {
        body.get("spec", {}).get("volumeName"): {"namespace": namespace, "name": name}
        for (kind, namespace, name), body in bodies.items()
        if kind == "PersistentVolumeClaim"
    }
    return [
        body | {"spec": body.get("spec", {}) | {"claimRef": claims[name]}} if kind == "PersistentVolume" else body
        for (kind, _, name), body in bodies.items()
        if kind != "PersistentVolume" or name in claims
    ]


class _Copy:
    def __init__(self, kube: Kube, follows_shifts: bool) -> None:
        self._loader, self._follows_shifts = Loader(kube), follows_shifts
        self._workloads: dict[Key, Json] = {}
        self._refused: list[str] = []

    @property
    def notes(self) -> list[str]:
        more = len(self._refused) - _MOST_TOLD
        notes = self._loader.notes + sorted(self._refused)[:_MOST_TOLD]
        return [*notes, f"Left out {more} more."] if more > 0 else notes

    def add(self, bodies: Iterable[Json]) -> None:
        for created in self._create_all(filter(None, map(self._sanitized, bodies))):
            if created["kind"] in ("Deployment", "StatefulSet", "DaemonSet"):
                self._workloads[identity(created)] = created

    def add_pods(self, pods: list[Json]) -> None:
        families: dict[Key | None, list[Json]] = defaultdict(list)
        for pod in pods:
            if body := self._sanitized(pod):
                families[_workload_of(pod)].append(body)
        for workload, members in families.items():
            if workload:
                owner, labels = self._owner(workload, members)
                for pod in members:
                    pod["metadata"]["ownerReferences"] = [owner]
                    pod["metadata"]["labels"] = pod["metadata"].get("labels", {}) | labels
        self._create_all(pod for members in families.values() for pod in members)

    def _owner(self, key: Key, pods: list[Json]) -> tuple[Json, dict[str, str]]:
        """Returns the pods' owner, and the labels of an up-to-date pod.

        So a rollout is copied as if it had finished.
        """
        kind, namespace, name = key
        workload = self._workloads.get(key)
        if workload and kind != "Deployment":
            self._create(_revision(workload))
            return _reference(workload), {_REVISION: f"{name}-{_COPIED}" if kind == "StatefulSet" else _COPIED}
        labels = {}
        if kind == "Deployment":
            labels[_HASH] = Counter(pod["metadata"]["labels"][_HASH] for pod in pods).most_common(1)[0][0]
            kind, name = "ReplicaSet", f"{name}-{labels[_HASH]}"
        if kind == "ReplicaSet":
            about = {"namespace": namespace, "name": name}
            if created := self._create(_replica_set(about, workload, pods, labels)):
                return _reference(created), labels
        return {"apiVersion": _NOBODY, "kind": kind, "name": name, "uid": _COPIED, "controller": True}, labels

    def _sanitized(self, body: Json) -> Json | None:
        try:
            return sanitize(body, self._follows_shifts)
        except (LookupError, TypeError, AttributeError):
            self._refuse(body, "it is not a whole, well-formed object.")
            return None

    def _create_all(self, bodies: Iterable[Json]) -> list[Json]:
        with ThreadPoolExecutor(4) as pool:
            return list(filter(None, pool.map(self._create, bodies)))

    def _create(self, body: Json) -> Json | None:
        try:
            created = self._loader.create(body | {"metadata": dict(body["metadata"])})
        except ApiError as error:
            self._refuse(body, refusal(error))
            return None
        return None if body["kind"] == "Pod" else created

    def _refuse(self, body: Json, why: str) -> None:
        kind, namespace, name = identity(body)
        self._refused.append(f"Left out {kind} {f'{namespace}/{name}'.lstrip('/')}: {why}")


def _workload_of(pod: Json) -> Key | None:
    about = pod["metadata"]
    owner = next((owner for owner in about.get("ownerReferences", []) if owner.get("controller")), None)
    if not owner:
        return None
    suffix = f"-{about.get('labels', {}).get(_HASH, '')}"
    if owner["kind"] == "ReplicaSet" and owner["name"].endswith(suffix):
        return "Deployment", about["namespace"], owner["name"].removesuffix(suffix)
    return owner["kind"], about["namespace"], owner["name"]


def _reference(owner: Json) -> Json:
    about = {key: owner["metadata"][key] for key in ("name", "uid")}
    return {"apiVersion": "apps/v1", "kind": owner["kind"], "controller": True, "blockOwnerDeletion": True, **about}


def _replica_set(about: Json, deployment: Json | None, pods: list[Json], own: dict[str, str]) -> Json:
    """Makes a ReplicaSet. If it has no Deployment, as for an Argo Rollout, its pods give the template."""
    if deployment:
        spec = {key: deployment["spec"][key] for key in ("replicas", "selector", "template")}
        about = about | {"ownerReferences": [_reference(deployment)]}
    else:
        labels = [pod["metadata"].get("labels", {}) for pod in pods]
        shared = {key: value for key, value in labels[0].items() if all(other.get(key) == value for other in labels)}
        anywhere = {key: value for key, value in pods[0]["spec"].items() if key != "nodeName"}
        template = {"metadata": {"labels": shared}, "spec": anywhere}
        spec = {"replicas": len(pods), "selector": {"matchLabels": shared}, "template": template}
    metadata = spec["template"]["metadata"] | {"labels": spec["template"]["metadata"]["labels"] | own}
    spec["template"] = spec["template"] | {"metadata": metadata}
    spec["selector"] = spec["selector"] | {"matchLabels": spec["selector"].get("matchLabels", {}) | own}
    about = about | {"labels": metadata["labels"]}
    return {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": about, "spec": spec}


def _revision(workload: Json) -> Json:
    """Makes a ControllerRevision. The controller compares it byte for byte with Go's JSON, so this copies that."""
    about, template = workload["metadata"], workload["spec"]["template"]
    data = msgspec.json.encode({"spec": {"template": template | {"$patch": "replace"}}}, order="sorted")
    for character in "<>&\u2028\u2029":
        data = data.replace(character.encode(), f"\\u{ord(character):04x}".encode())
    # A StatefulSet and a DaemonSet may have one name.
    name = f"{about['name']}-{_COPIED}" + ("-daemon" if workload["kind"] == "DaemonSet" else "")
    metadata = {"namespace": about["namespace"], "name": name, "ownerReferences": [_reference(workload)]}
    metadata["labels"] = template["metadata"]["labels"] | {_REVISION: _COPIED}
    head = {"apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": metadata}
    return {**head, "revision": 1, "data": msgspec.Raw(data)}
