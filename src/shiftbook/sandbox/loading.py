"""Puts manifests into the sandbox's cluster."""

from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from shiftbook.clients.kube import MERGE, Json, Kube
from shiftbook.clients.manifests import Manifest, read_manifests
from shiftbook.errors import ApiError, BadInput
from shiftbook.waiting import retrying, wait_until

_FIRST = ("CustomResourceDefinition", "Namespace", "PriorityClass", "StorageClass", "LimitRange", "ResourceQuota")
_LEFT_OUT = {
    "Node": "the sandbox has its own",
    "APIService": "nothing runs behind it",
    "MutatingWebhookConfiguration": "nothing runs behind it",
    "ValidatingWebhookConfiguration": "nothing runs behind it",
}
_KEPT_METADATA = ("name", "generateName", "namespace", "labels", "annotations")


def packaged(name: str) -> Path:
    return Path(str(files("shiftbook.sandbox") / "data" / name))


def with_platform(manifests: list[Manifest]) -> list[Manifest]:
    """Adds CoreDNS, Karpenter and a storage class, except where the manifests bring their own."""
    given = set(map(_identity, manifests))
    return [m for m in read_manifests([packaged("platform.yaml")]) if _identity(m) not in given] + manifests


def load(kube: Kube, manifests: list[Manifest]) -> list[str]:
    """Returns a line for each kind that was left out."""
    left_out: dict[str, str] = {}
    served: dict[str, Json] = {}
    for source, body, _ in sorted(manifests, key=lambda m: (*_FIRST, m.body["kind"]).index(m.body["kind"])):
        kind, name = body["kind"], _identity(Manifest(source, body))[2]
        version = str(body.get("apiVersion"))
        api = f"/api/{version}" if version == "v1" else f"/apis/{quote(version)}"
        if api not in served:
            served[api] = {r["kind"]: r for r in (kube.find(api) or {}).get("resources", []) if "/" not in r["name"]}
        if kind in _LEFT_OUT or kind not in served[api]:
            left_out[kind] = _LEFT_OUT.get(kind, f"the cluster does not serve it as {version}")
        elif name and body["metadata"].get("ownerReferences"):
            left_out[kind] = "those with an owner are created by it"
        else:
            try:
                _create(kube, api, served[api][kind], _as_new(body))
            except ApiError as error:
                raise BadInput(f"{source}: {kind} {name}: {str(error).split(': ', 1)[-1]}") from None
    return [f"Left out {kind}: {why}." for kind, why in left_out.items()]


def _identity(manifest: Manifest) -> tuple[str, str, str]:
    metadata = manifest.body.get("metadata")
    metadata = metadata if isinstance(metadata, dict) else {}
    return manifest.body["kind"], str(metadata.get("namespace")), str(metadata.get("name") or "")


def _as_new(body: Json) -> Json:
    """Without what another cluster had given it."""
    metadata = body.get("metadata")
    kept = {key: metadata[key] for key in _KEPT_METADATA if key in metadata} if isinstance(metadata, dict) else {}
    fresh = {key: value for key, value in body.items() if key != "status"} | {"metadata": kept}
    if body["kind"] == "Service" and isinstance(spec := body.get("spec"), dict) and spec.get("clusterIP") != "None":
        fresh["spec"] = {key: value for key, value in spec.items() if key not in ("clusterIP", "clusterIPs")}
    return fresh


def _create(kube: Kube, api: str, resource: Json, body: Json) -> None:
    namespace = str(body["metadata"].pop("namespace", None) or "default")
    path = f"{api}/{resource['name']}"
    if resource["namespaced"]:
        path = f"{api}/namespaces/{quote(namespace, safe='')}/{resource['name']}"
        if kube.find(f"/api/v1/namespaces/{quote(namespace, safe='')}") is None:
            kube.send("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    itself = f"{path}/{quote(str(body['metadata'].get('name')), safe='')}"
    try:
        retrying(lambda: kube.send("POST", path, body), first_delay=0.1)
    except ApiError as error:
        if error.reason != "AlreadyExists":
            raise
        kube.send("PATCH", itself, body, MERGE)
    if body["kind"] == "CustomResourceDefinition":
        group, versions = body["spec"]["group"], [v["name"] for v in body["spec"]["versions"] if v["served"]]

        def obstacle() -> str | None:
            served = (kube.find(f"/apis/{group}/{versions[0]}") or {}).get("resources", [])
            return None if any(r["kind"] == body["spec"]["names"]["kind"] for r in served) else "it is not served"

        if versions:
            wait_until(itself, obstacle, timeout=60, poll=0.1)
