"""Who deploys an object. The shapes are those that Argo CD 3.5 was seen to write."""

from types import SimpleNamespace

import pytest
import yaml

from shiftbook.changes.workloads import Scale
from shiftbook.clients.managers import Managers
from shiftbook.errors import Denied
from shiftbook.hold.gitops import hotfix_note, plan_gitops
from shiftbook.model.kube import Deployment, Meta, Ref

IT, SKIP = Ref("Deployment", "ns", "it"), "argocd.argoproj.io/skip-reconcile"
TRACKED = {"argocd.argoproj.io/tracking-id": "x:apps/Deployment:ns/it"}
BY_CHART, SHARED = {"argocd.argoproj.io/instance": "x"}, {"app.kubernetes.io/instance": "x"}
FLUX, RELEASED = "kustomize.toolkit.fluxcd.io", {"helm.toolkit.fluxcd.io/name": "x"}
HELM = {"meta.helm.sh/release-name": "x"}
IN_A_SET = {"ownerReferences": [{"kind": "ApplicationSet", "name": "x"}]}


def named(name="x", metadata=None, **spec):
    return {"metadata": {"name": name, "namespace": "ns", **(metadata or {})}, "spec": spec}


def application(name="x", lists="it", server="https://kubernetes.default.svc", heals=True, **metadata):
    found = named(name, metadata, destination={"server": server}, syncPolicy={"automated": {"selfHeal": heals}})
    return found | {
        "status": {"resources": [{"group": "apps", "kind": "Deployment", "namespace": "ns", "name": lists}]}
    }


def manager_of(labels, annotations, listed):
    def listing(path, _):
        if (found := listed.get(path.rpartition("/")[2], [])) is None:
            raise Denied("forbidden")
        return found, ""

    target = Deployment(Meta(name="it", namespace="ns", labels=labels, annotations=annotations))
    return Managers(SimpleNamespace(listing=listing)).of(target)


@pytest.mark.parametrize(
    ("labels", "annotations", "listed", "found"),
    [
        ({"app.kubernetes.io/managed-by": "Helm", **SHARED}, {}, {}, None),
        ({}, HELM, {}, ("Helm release", False)),
        ({}, {"argocd.argoproj.io/tracking-id": "x:apps/Deployment:ns/another"}, {}, None),
        ({}, TRACKED, {}, ("Argo CD application", True)),
        ({}, TRACKED, {"applications": [application(heals=False)]}, ("Argo CD application", False)),
        (SHARED, {}, {"applications": [application()]}, ("Argo CD application", True)),
        ({f"{FLUX}/name": "x"}, {}, {}, ("Flux Kustomization", True)),
        ({f"{FLUX}/name": "x"}, {f"{FLUX}/reconcile": "disabled"}, {}, ("Flux Kustomization", False)),
        (RELEASED, HELM, {"helmreleases": [named()]}, ("Flux HelmRelease", False)),
        (RELEASED, HELM, {"helmreleases": [named(driftDetection={"mode": "enabled"})]}, ("Flux HelmRelease", True)),
    ],
)
def test_who_manages_an_object_and_whether_it_reverts(labels, annotations, listed, found):
    manager = manager_of(labels, annotations, listed)
    assert (manager and (manager.tool, manager.reverts)) == found


BY_ARGO = [named("it", {"managedFields": [{"manager": "argocd-controller"}]})]
KUSTOMIZED, REPLICAS = {f"{FLUX}/name": "x", f"{FLUX}/namespace": "ns"}, {"paths": ["/spec/replicas"]}
KEEPING = [named(preservedFields={"annotations": [SKIP]})]


def correcting(*ignore):
    return named(driftDetection={"mode": "enabled", "ignore": list(ignore)})


def ignoring(**rule):
    found = application()
    rule = {"group": "apps", "kind": "Deployment", **rule}
    found["spec"]["ignoreDifferences"] = [{key: value for key, value in rule.items() if value}]
    return found


@pytest.mark.parametrize(
    ("labels", "annotations", "listed", "paused", "text"),
    [
        (BY_CHART, {}, {"applications": [application()]}, ["ns/x"], ""),
        (BY_CHART, HELM, {"applications": [application()]}, ["ns/x"], ""),
        (SHARED, HELM, {"applications": [application(lists="other"), application("owner")]}, ["ns/owner"], ""),
        (SHARED, {}, {"applications": [application(lists="other")]}, [], "Neither Argo CD nor Flux"),
        (SHARED, {}, {"applications": [application(server="https://elsewhere")]}, [], "Neither Argo CD nor Flux"),
        (SHARED, HELM, {"deployments": BY_ARGO}, [], "unknown whether Argo CD application x would undo"),
        (BY_CHART, {}, {}, [], "its Application is not in this cluster"),
        ({}, TRACKED, {"applications": None}, [], "Applications may not be listed"),
        ({}, TRACKED, {"applications": [application(lists="other")]}, [], "does not list it"),
        ({}, TRACKED, {"applications": [application(**IN_A_SET)]}, [], "ApplicationSet ns/x would remove a pause"),
        ({}, TRACKED, {"applications": [application(**IN_A_SET)], "applicationsets": KEEPING}, ["ns/x"], ""),
        (RELEASED, HELM, {"helmreleases": [correcting()]}, ["ns/it"], "`flux -n ns suspend helmrelease x`"),
        (RELEASED, HELM, {"helmreleases": [named()]}, [], "`flux -n ns suspend helmrelease x`"),
        (RELEASED, HELM, {"helmreleases": [correcting({"paths": ["/spec/replicas"]})]}, [], "No pause is needed"),
        (KUSTOMIZED, {}, {"kustomizations": [named(ignore=[REPLICAS])]}, [], "Neither Argo CD nor Flux"),
        (KUSTOMIZED, {}, {"kustomizations": [named(ignore=[REPLICAS | {"target": {"name": "other"}}])]}, ["ns/it"], ""),
        (KUSTOMIZED, {}, {"kustomizations": [named("other", ignore=[REPLICAS])]}, ["ns/it"], ""),
        (KUSTOMIZED, {}, {"kustomizations": None}, ["ns/it"], ""),
        ({}, TRACKED, {"applications": [application(heals=False)]}, [], "Its next sync can undo the hold"),
        ({}, TRACKED, {"applications": [ignoring(jsonPointers=["/spec/replicas"])]}, [], "so it is not paused"),
        ({}, TRACKED, {"applications": [ignoring(jsonPointers=["/spec/replicas"], name="other")]}, ["ns/x"], ""),
        ({}, TRACKED, {"applications": [ignoring(jsonPointers=["/spec/rep"])]}, ["ns/x"], ""),
        ({}, TRACKED, {"applications": [ignoring(jsonPointers=["/spec/replicas"], group=None)]}, ["ns/x"], ""),
        ({}, HELM, {}, [], "An upgrade of Helm release x can undo the hold"),
    ],
)
def test_only_a_proven_owner_is_paused_and_a_doubt_is_said(labels, annotations, listed, paused, text):
    manager = manager_of(labels, annotations, listed)
    step, _ = plan_gitops([Scale(workload=IT, before=1, after=2)], {IT: manager} if manager else {}, may_pause=True)
    assert (hotfix_note() in step.notes) == bool(paused)
    said = " ".join([step.skipped, step.left_to_you, *step.notes]).replace(hotfix_note(), "").strip()
    assert [str(change.target) for change in step.changes] == paused
    assert text in said
    assert bool(said) == bool(text)


def test_the_lines_for_a_flux_kustomization_keep_the_hold_without_a_pause():
    changes = [Scale(workload=IT, before=1, after=2)]
    advised, _ = plan_gitops(changes, {IT: manager_of(KUSTOMIZED, {}, {})}, may_pause=False)
    followed = {"kustomizations": [named(**yaml.safe_load(advised.snippet)["spec"])]}
    step, _ = plan_gitops(changes, {IT: manager_of(KUSTOMIZED, {}, followed)}, may_pause=True)
    assert (step.changes, step.left_to_you) == ([], "")
