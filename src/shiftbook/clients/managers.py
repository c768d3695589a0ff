"""The tool that deploys an object, and whether that tool would revert a live patch."""

from collections import defaultdict
from functools import cache

from shiftbook.clients.kube import Json, Kube, path_to
from shiftbook.errors import Denied, NotFound
from shiftbook.model.gitops import ARGO, FLUX, FLUX_HELM, PAUSES, Manager
from shiftbook.model.kube import Application, ApplicationSet, Ref, Resource

_ARGO_LABEL = "argocd.argoproj.io/instance"  # as Argo CD's Helm chart sets it up
_SHARED_LABEL = "app.kubernetes.io/instance"  # its default before 3.0, which most charts set too
_THIS_CLUSTER = {"https://kubernetes.default.svc", "in-cluster"}


class Managers:
    def __init__(self, kube: Kube) -> None:
        self._kube, self._all, self._by_name = kube, cache(self._list), cache(self._index_by_name)
        self._applications_by_resource = cache(self._index_applications)

    def of(self, target: Resource) -> Manager | None:
        labels, annotations = target.metadata.labels, target.metadata.annotations

        if name := labels.get("kustomize.toolkit.fluxcd.io/name"):
            namespace = labels.get("kustomize.toolkit.fluxcd.io/namespace", target.namespace)
            found = self._find("/apis/kustomize.toolkit.fluxcd.io/v1/kustomizations", name, namespace)
            ignored = _ignored_by_flux(found.get("spec", {}) if found else {}, target)
            paused, mark = _is_paused(FLUX, labels, annotations), annotations.get(PAUSES[FLUX][0])
            return Manager(FLUX, name, not paused, paused, mark, ignored=ignored)

        if name := labels.get("helm.toolkit.fluxcd.io/name"):
            namespace = labels.get("helm.toolkit.fluxcd.io/namespace", target.namespace)
            found = self._find("/apis/helm.toolkit.fluxcd.io/v2/helmreleases", name, namespace)
            drift: Json = found.get("spec", {}).get("driftDetection", {}) if found else {"mode": "enabled"}
            corrects, ignored = drift.get("mode") == "enabled", _ignored_by_flux(drift, target)
            paused, mark = _is_paused(FLUX_HELM, labels, annotations), annotations.get(PAUSES[FLUX_HELM][0])
            is_suspended = found and found.get("spec", {}).get("suspend")
            release = None if is_suspended else Ref("HelmRelease", namespace, name)
            return Manager(FLUX_HELM, name, corrects and not paused, paused, mark, release=release, ignored=ignored)

        # An object that moved from Helm to Argo CD keeps Helm's annotations.
        helm = annotations.get("meta.helm.sh/release-name")
        return self._argo(target) or (Manager("Helm release", helm, reverts=False) if helm else None)

    def _argo(self, target: Resource) -> Manager | None:
        # A tracking id that names another object was copied along with the manifest, and means nothing.
        tracked, _, about = target.metadata.annotations.get("argocd.argoproj.io/tracking-id", "").partition(":")
        claimed = tracked if about.endswith(f"/{target.ref.kind}:{target.ref}") else target.labels.get(_ARGO_LABEL, "")
        applications = self._all(path_to(Application))
        for found in self._applications_by_resource().get(target.ref, ()):
            is_here = _THIS_CLUSTER.intersection(found.get("spec", {}).get("destination", {}).values())
            if _is_called(found, claimed) or (is_here and not claimed):
                return self._application(found, target)
        if not claimed and _SHARED_LABEL in target.labels and self._was_written_by_argo(target):
            claimed = target.labels[_SHARED_LABEL]
        # A controller copies its parent's labels to what it makes.
        if not claimed or target.metadata.controller:
            return None
        doubt = "its Application is not in this cluster"
        if applications is None:
            doubt = "Applications may not be listed"
        elif any(_is_called(one, claimed) for one in applications):
            doubt = "the Application of that name in this cluster does not list it"
        return Manager(ARGO, claimed, reverts=True, doubt=doubt)

    def _application(self, found: Json, target: Resource) -> Manager:
        about, automated = found["metadata"], found.get("spec", {}).get("syncPolicy", {}).get("automated") or {}
        heals = automated.get("selfHeal", False) and automated.get("enabled") is not False
        marks, ref = about.get("annotations", {}), Ref("Application", about["namespace"], about["name"])
        manager = Manager(ARGO, ref.name, heals, _is_paused(ARGO, marks), marks.get(PAUSES[ARGO][0]), ref)
        written = found.get("spec", {}).get("ignoreDifferences", [])
        rules = (rule for rule in written if _selects({"group": "", "kind": ""} | rule, target))  # no group is core
        manager.ignored = [pointer for rule in rules for pointer in rule.get("jsonPointers", [])]
        for owner in (owner for owner in about.get("ownerReferences", []) if owner["kind"] == "ApplicationSet"):
            spec = (self._find(path_to(ApplicationSet), owner["name"], ref.namespace) or {}).get("spec", {})
            if PAUSES[ARGO][0] not in spec.get("preservedFields", {}).get("annotations", []):
                manager.resumed_by = Ref("ApplicationSet", ref.namespace, owner["name"])
        return manager

    def _was_written_by_argo(self, target: Resource) -> bool:
        found = self._find(path_to(type(target)), target.name, target.namespace)
        writers = found["metadata"].get("managedFields", []) if found else []
        return any(writer.get("manager", "").startswith("argocd") for writer in writers)

    def _find(self, path: str, name: str, namespace: str) -> Json | None:
        named = self._by_name(path).get(name, ())
        return next((item for item in named if namespace in ("", item["metadata"]["namespace"])), None)

    def _index_by_name(self, path: str) -> dict[str, list[Json]]:
        index = defaultdict(list)
        for item in self._all(path) or ():
            index[item["metadata"]["name"]].append(item)
        return index

    def _index_applications(self) -> dict[Ref, list[Json]]:
        """Returns the Applications that list each object. A hold may ask about thousands of workloads."""
        index = defaultdict(list)
        for application in self._all(path_to(Application)) or ():
            for one in application.get("status", {}).get("resources", []):
                index[Ref(one.get("kind"), one.get("namespace"), one.get("name"))].append(application)
        return index

    def _list(self, path: str) -> list[Json] | None:
        """Returns the objects at the path, or None if listing them is denied."""
        try:
            return self._kube.listing(path, dict)[0]
        except NotFound:
            return []
        except Denied:
            return None


def _is_called(application: Json, name: str) -> bool:
    about = application["metadata"]
    return name in (about["name"], f"{about['namespace']}_{about['name']}")


def _ignored_by_flux(section: Json, target: Resource) -> list[str]:
    """Returns the JSON pointers to the object's fields that the section's `ignore` rules cover."""
    rules = (rule for rule in section.get("ignore", []) if _selects(rule.get("target", {}), target))
    return [path for rule in rules for path in rule.get("paths", [])]


def _selects(rule: Json, target: Resource) -> bool:
    """Returns whether a rule that ignores drift surely covers the object. A pattern or a selector is never sure."""
    about = {"group": target.group(), **target.ref._asdict()}
    has_selector = rule.get("labelSelector") or rule.get("annotationSelector")
    return not has_selector and all(rule.get(key, "*") in ("*", value) for key, value in about.items())


def _is_paused(tool: str, *marks: dict[str, str]) -> bool:
    key, value = PAUSES[tool]
    return any(found.get(key) == value for found in marks)
