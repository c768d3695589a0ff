"""Finds the tool that deploys an object, and whether it would revert a live patch."""

from shiftbook.clients.kube import Json, Kube
from shiftbook.errors import Denied, NotFound
from shiftbook.model.karpenter import Manager
from shiftbook.model.kube import Resource


def manager_of(kube: Kube, target: Resource) -> Manager | None:
    labels, annotations = target.metadata.labels, target.metadata.annotations

    if name := labels.get("kustomize.toolkit.fluxcd.io/name"):
        paused = "disabled" in (marks.get("kustomize.toolkit.fluxcd.io/reconcile") for marks in (labels, annotations))
        return Manager(tool="Flux Kustomization", name=name, reverts=not paused)

    if name := labels.get("helm.toolkit.fluxcd.io/name"):
        namespace = labels.get("helm.toolkit.fluxcd.io/namespace", target.namespace)
        spec = _spec(kube, "/apis/helm.toolkit.fluxcd.io/v2/helmreleases", name, namespace)
        corrects = spec is None or spec.get("driftDetection", {}).get("mode") == "enabled"
        exempt = "disabled" in (marks.get("helm.toolkit.fluxcd.io/driftDetection") for marks in (labels, annotations))
        return Manager(tool="Flux HelmRelease", name=name, reverts=corrects and not exempt)

    # A tracking id that names another object was copied along with the manifest, and means nothing.
    tracked, _, about = annotations.get("argocd.argoproj.io/tracking-id", "").partition(":")
    name = tracked if about.endswith(f"/{target.ref.kind}:{target.ref}") else ""
    if release := annotations.get("meta.helm.sh/release-name") if not name else None:
        return Manager(tool="Helm release", name=release, reverts=False)

    # Argo CD before 3.0 tracks by a label that Helm charts set too, so the Application must exist.
    application = name or labels.get("app.kubernetes.io/instance", "")
    applications = "/apis/argoproj.io/v1alpha1/applications"
    spec = _spec(kube, applications, application.rpartition("_")[2]) if application else None
    if name or spec is not None:
        heals = spec is None or (spec.get("syncPolicy", {}).get("automated") or {}).get("selfHeal", False)
        return Manager(tool="Argo CD application", name=application, reverts=heals)
    return None


def _spec(kube: Kube, path: str, name: str, namespace: str = "") -> Json | None:
    try:
        found, _ = kube.listing(path, dict)
    except (NotFound, Denied):
        return None
    for item in found:
        if item["metadata"]["name"] == name and namespace in ("", item["metadata"]["namespace"]):
            return dict(item.get("spec", {}))
    return None
